"""Where CUPTI or NVTX cannot tell, rocmtop says so, and its advice works on an NVIDIA GPU."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
import time

import pytest

ROCMTOP = os.environ.get("ROCMTOP", "rocmtop")
ROWS, COLUMNS = 40, 160

ONE_RANK = """
import sys, time, torch
from torch import distributed
values = torch.ones(1 << 20, device="cuda")
distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
began = time.monotonic_ns()
distributed.all_reduce(values)
print(time.monotonic_ns() - began, file=open(sys.argv[1], "w"), flush=True)
for _ in range(10):
    time.sleep(0.1)
    values.neg_()
torch.cuda.synchronize()
distributed.destroy_process_group()
"""

# One thread waits for a kernel of eight seconds. Meanwhile another launches on a second stream, and notes its rate.
BESIDE_A_LONG_KERNEL = """
import cupy, sys, threading, time
source = '''
__device__ long now() { long time; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)); return time; }
extern "C" __global__ void spin(long ns) { for (long began = now(); now() - began < ns;) {} }
extern "C" __global__ void tick() {}
'''
spin, tick = map(cupy.RawModule(code=source).get_function, ["spin", "tick"])
first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
tick((1,), (1,), (), stream=second)
time.sleep(0.5)
spin((1,), (1,), (cupy.int64(8e9),), stream=first)
waiter = threading.Thread(target=first.synchronize)
waiter.start()
launches = 2
while waiter.is_alive():
    tick((1,), (1,), (), stream=second)
    second.synchronize()
    launches += 1
    time.sleep(0.002)
print(launches, file=open(sys.argv[1], "w"), flush=True)
time.sleep(0.5)
"""


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=240).stdout


class Screen:
    """rocmtop on a terminal. It draws only by moving the cursor and writing, so little has to be emulated."""

    def __init__(self, *arguments):
        self.keyboard, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (ROWS, COLUMNS))
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        environment = {**os.environ, "TERM": "xterm"}
        self.viewer = subprocess.Popen([ROCMTOP, *arguments], env=environment, start_new_session=True, **streams)
        self.drawn = b""

    def text(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            self.drawn += os.read(self.keyboard, 1 << 16)
        cells = {}
        row = column = 1
        pieces = re.findall(r"\x1b\[(\d+);(\d+)H|\x1b\[[ -?]*[@-~]|(.)", self.drawn.decode(errors="ignore"))
        for new_row, new_column, character in pieces:
            if new_row:
                row, column = int(new_row), int(new_column)
            elif character:
                cells[row, column] = character
                column += 1
        return "\n".join("".join(cells.get((y + 1, x + 1), " ") for x in range(COLUMNS)) for y in range(ROWS))

    def wait_for(self, pattern, keys=""):
        os.write(self.keyboard, keys.encode())
        deadline = time.monotonic() + 20
        while not (found := re.search(pattern, self.text())):
            assert time.monotonic() < deadline, self.text()
            time.sleep(0.05)
        return found


@pytest.fixture(scope="module")
def beside_a_long_kernel(tmp_path_factory):
    """Gives what was shown while the long kernel ran, the report after its end, and the program's count of its launches."""
    directory = tmp_path_factory.mktemp("long")
    program = [sys.executable, "-c", BESIDE_A_LONG_KERNEL, directory / "launches"]
    screen = Screen("--socket-dir", directory, "--record", directory / "run.rocmtop", "--", *program)
    try:
        screen.wait_for(r"(?s)Kernels \(\d.*tick")
        seen = {"t": screen.wait_for(".*(thread trace|to trace kernels).*", keys="t")[0]}
        seen["now"] = screen.wait_for(r"spin +2\.\d+s +(\S+)", keys="3")[1]
        seen["rate"] = screen.wait_for(r"(?s)GPU0.*Kernels \(", keys="1")[0]
        seen["window"] = json.loads(output(ROCMTOP, "--attach", directory, "--duration", "1s", "--summary", "json"))
        screen.wait_for("exited 0")
        os.write(screen.keyboard, b"q")
        assert screen.viewer.wait(20) == 0
    finally:
        screen.viewer.terminate()
    seen["whole"] = json.loads(output(ROCMTOP, "--summary", "json", directory / "run.rocmtop"))
    return seen | {"launches": int((directory / "launches").read_text())}


def test_the_call_of_a_blocked_thread_is_unknown(beside_a_long_kernel):
    assert beside_a_long_kernel["now"] == "-"
    [process] = beside_a_long_kernel["window"]["processes"]
    assert [kernel["name"] for kernel in process["in_flight"]] == ["spin"]
    assert not process["knows_open_calls"]


def test_the_launch_rate_is_unknown_while_a_long_kernel_hides_a_second_stream(beside_a_long_kernel):
    assert "launches/s" not in beside_a_long_kernel["rate"]
    assert "launch_rate" not in [row["name"] for row in beside_a_long_kernel["window"]["counters"]]


def test_the_hidden_launches_count_once_the_long_kernel_has_ended(beside_a_long_kernel):
    summary, launches = beside_a_long_kernel["whole"], beside_a_long_kernel["launches"]
    assert summary["complete"], summary["warnings"]
    assert sum(kernel["calls"] for kernel in summary["kernels"]) == launches
    [rate] = [row for row in summary["counters"] if row["name"] == "launch_rate"]
    print(f"\n{launches} launches in 8 s: at most {rate['max']:.0f} a second, and {rate['mean']:.0f} on average")
    # The program also sleeps for half a second at each end.
    assert rate["mean"] == pytest.approx(launches / 9, rel=0.1)


def test_the_key_for_a_thread_trace_names_the_tool_for_this_gpu(beside_a_long_kernel):
    assert "thread trace needs an AMD GPU; here, use `ncu " in beside_a_long_kernel["t"]


def test_doctor_says_how_to_measure_the_overhead():
    assert re.search(r"^skip +overhead .*`time rocmtop --summary -- PROGRAM`", output(ROCMTOP, "doctor", "--overhead"), re.MULTILINE)


def test_nccls_first_range_ends_with_its_call(tmp_path):
    summary = json.loads(output(ROCMTOP, "--summary", "json", "--", sys.executable, "-c", ONE_RANK, tmp_path / "ns"))
    assert summary["complete"], summary["warnings"]
    # PyTorch makes its communicator in the first collective.
    [init] = [row for row in summary["ranges"] if row["name"] == "ncclCommInitRankConfig"]
    assert (init["calls"], init["gpu_ns"]) == (1, 0)
    assert 0 < init["total_ns"] < int((tmp_path / "ns").read_text())
    assert "ncclAllReduce" in [row["name"] for row in summary["ranges"]]
    causes = summary["gpus"][0]["idle_causes"]
    assert sum(row["total_ns"] for row in causes if (row["cause"], row["detail"]) == ("host", None)) > 0.9e9

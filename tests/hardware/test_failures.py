"""Memory, faults and hangs on an NVIDIA GPU, against the driver's and PyTorch's own counts and against planted lines."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from test_nvidia import HERE, ROCMTOP

MIB = 1 << 20
SOURCE, SCRIPT = HERE / "dying.cu", HERE / "dying.py"
FATAL = {"memory_growth", "out_of_memory", "gpu_fault", "stalled", "rank_missing", "collective_mismatch"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("dying") / "dying"
    subprocess.run(["nvcc", "-g", "-std=c++17", "-arch=native", SOURCE, "-o", path, "-lcuda"], check=True)
    return path


@pytest.fixture
def run(tmp_path):
    """Gives a function that returns rocmtop's summary of a command, and what the command printed."""

    def summarize(*command, options=()):
        report = tmp_path / "summary.json"
        flags = [*options, "--summary", "json", "--summary-file", report]
        done = subprocess.run([ROCMTOP, *flags, "--", *command], capture_output=True, text=True, timeout=120, check=False)
        summary = json.loads(report.read_text())
        print("\n" + summary["verdict"])
        return summary, done.stdout

    return summarize


def place(file, mark):
    lines = file.read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith((f"  // {mark}", f"  # {mark}")))
    return f"({file.name}:{number})"


def assert_leads_with(summary, finding, *parts):
    assert summary["findings"][0]["id"] == finding
    assert [part for part in parts if part not in summary["verdict"]] == []


def assert_healthy(summary):
    assert not FATAL & {finding["id"] for finding in summary["findings"]}
    assert summary["faults"] == []


@pytest.mark.parametrize("options", [(), ("--stacks", "off"), ("--duty", "5%")])
def test_held_and_peak_bytes_are_the_drivers(run, program, options):
    summary, printed = run(program, "every_kind", options=options)
    (memory,), driver = summary["memory"], json.loads(printed)
    assert (memory["held_bytes"], memory["peak_bytes"]) == (driver["held"], driver["peak"])
    assert {row["kind"]: row["held_bytes"] for row in summary["host_memory"]} == {"managed": 6 * MIB, "pinned": 14 * MIB}
    assert_healthy(summary)
    if not options:
        frames = {holder["bytes"] // MIB: holder["frames"] for holder in memory["holders"]}
        for size, mark in [(128, "mapped"), (64, "plain"), (32, "pooled")]:
            assert place(SOURCE, mark) in [f"({os.path.basename(each['file'] or '')}:{each['line']})" for each in frames[size]]


def test_a_reset_frees_what_the_context_held(run, program):
    (memory,) = run(program, "reset")[0]["memory"]
    assert (memory["held_bytes"], memory["peak_bytes"]) == (16 * MIB, 64 * MIB)


@pytest.mark.parametrize(
    ("mode", "finding", "mark", "words"),
    [
        ("leak", "memory_growth", "leaks", "2.00MiB a step"),
        ("out_of_memory", "out_of_memory", "keeps", "8.00GiB could not be allocated"),
        ("overflow", "gpu_fault", "look_up", "Memory fault"),
        ("assertion", "gpu_fault", "check_index", "Assert on the GPU"),
        ("bad_launch", "gpu_fault", "too wide", "CUDA_ERROR_INVALID_VALUE"),
        ("endless", "stalled", "wait_for_flag", "A kernel does not end"),
    ],
)
def test_the_verdict_names_a_failure_and_its_line_in_cpp(run, program, mode, finding, mark, words):
    assert_leads_with(run(program, mode)[0], finding, words, place(SOURCE, mark))


@pytest.mark.parametrize("mode", ["healthy", "recovers", "leak"])
def test_tensors_and_blocks_are_those_of_memory_stats(run, mode):
    summary, printed = run(sys.executable, SCRIPT, mode)
    (memory,), stats = summary["memory"], json.loads(printed)
    tensors = [stats[name] for name in ["allocated_bytes.all.current", "allocated_bytes.all.peak", "reserved_bytes.all.current"]]
    assert [memory["tensors"][name] for name in ["held_bytes", "peak_bytes", "reserved_bytes"]] == tensors
    libraries = {library["name"]: library["bytes"] for library in memory["libraries"]}
    print(libraries)
    assert libraries["PyTorch"] == stats["reserved_bytes.all.current"] < memory["held_bytes"]
    assert memory["recovered_failures"] == stats["num_alloc_retries"] == (mode == "recovers")
    if mode == "leak":
        assert_leads_with(summary, "memory_growth", place(SCRIPT, "output"))
    else:
        assert_healthy(summary)


def test_pytorch_runs_out_of_memory(run):
    assert_leads_with(run(sys.executable, SCRIPT, "out_of_memory")[0], "out_of_memory", "8.00GiB", place(SCRIPT, "tensor_of"))


def test_an_index_out_of_range_has_its_line(run):
    assert_leads_with(run(sys.executable, SCRIPT, "bad_index")[0], "gpu_fault", "Assert on the GPU", place(SCRIPT, "embedding"))


def test_with_blocking_launches_one_kernel_is_at_fault(run):
    summary, _ = run("env", "CUDA_LAUNCH_BLOCKING=1", sys.executable, SCRIPT, "bad_index")
    assert_leads_with(summary, "gpu_fault", "Assert on the GPU", place(SCRIPT, "embedding"))
    assert len(summary["faults"][0]["kernels"]) == 1


def two_ranks(mode, directory):
    first, second = (shlex.join([sys.executable, str(SCRIPT), mode, str(rank), str(directory)]) for rank in (0, 1))
    return ["sh", "-c", f"{first} & {second}; wait"]


def test_the_collectives_of_two_ranks_are_those_that_the_script_called(run, tmp_path):
    summary, _ = run(*two_ranks("reduces", tmp_path))
    rows = {row["operation"]: (row["ranks"], row["calls"], row["timed_calls"], row["bytes_per_call"]) for row in summary["collectives"]}
    assert rows == {"AllReduce": (2, 20, 20, 4 * MIB), "AllGather": (2, 5, 5, 8 * MIB)}
    assert not FATAL & {finding["id"] for finding in summary["findings"]}


def test_collectives_in_a_graph_count_in_every_replay(run, tmp_path):
    summary, _ = run(*two_ranks("replays", tmp_path))
    rows = {row["bytes_per_call"]: (row["calls"], row["timed_calls"]) for row in summary["collectives"]}
    assert rows == {4 * MIB: (20, 20), 4096: (100, 100), 8192: (100, 100)}
    assert_healthy(summary)


def test_a_rank_that_stays_away_is_named_with_its_line(run, tmp_path):
    summary, _ = run(*two_ranks("missing_rank", tmp_path))
    assert_leads_with(summary, "rank_missing", "Waiting for rank 1", "collective 21 (AllReduce", place(SCRIPT, "stays away"))


def test_ranks_that_call_different_collectives_are_named_with_their_lines(run, tmp_path):
    summary, _ = run(*two_ranks("mismatch", tmp_path))
    assert_leads_with(summary, "collective_mismatch", place(SCRIPT, "one side"), place(SCRIPT, "other side"))

"""Measures what rocmtop adds to real work, against no tool: benchmark.py ROCMTOP [SETS] [--only WORKLOAD…] [--peers | --stacks]

One process for each tool stays alive, and they take turns on the GPU in random order. Ratios are formed within a round.
A process can be faster for its whole life, so there are several sets of them, and a second process without any tool
shows how much that matters. --peers adds other profilers. --stacks compares only stacks on against stacks off.
Measure `train` apart from the others with --only, because a process that has trained takes every forward operator for a while.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from turns import Worker, viewer_of

HERE = Path(__file__).parent
ROUNDS = 5
# These many steps take a tenth to a fifth of a second.
STEPS = {"train": 3, "decode": 12, "graph": 100, "burst": 12}
AFTER_A_VIEWER = "--standby, after a viewer"


def build_floor(directory):
    import nvidia

    library = next(path for root in nvidia.__path__ for path in Path(root).glob("*/lib/libcupti.so.*"))
    includes = [f"-I{library.parent.parent}/include", f"-I{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/include"]
    source = HERE / "discarding_client.cpp"
    floor = directory / "floor.so"
    command = ["g++", "-O2", "-shared", "-fPIC", *includes, source, library, f"-Wl,-rpath,{library.parent}", "-o", floor]
    subprocess.run(command, check=True)
    return floor


def start_workers(rocmtop, floor, directory, names):
    """Returns each tool's process, with the workloads that it has."""

    def reporting(name, *flags):
        return [rocmtop, *flags, "--summary", "json", "--summary-file", directory / name, "--"]

    prefixes = {
        "none": [],
        "none again": [],
        "default": reporting("all.json"),
        "--duty 5%": reporting("duty.json", "--duty", "5%"),
        "--standby": [rocmtop, "--standby", "--"],
        AFTER_A_VIEWER: [rocmtop, "--standby", "--socket-dir", directory, "--"],
    }
    if floor:
        prefixes["discarding client"] = ["env", f"CUDA_INJECTION64_PATH={floor}"]
    workers = {tool: (Worker(names, prefix), names) for tool, prefix in prefixes.items()}
    if floor:
        # These two start after a graph would have been captured, and stop between its launches.
        eager = [name for name in names if name != "graph"]
        for tool, profiler in [("torch.profiler", "torch"), ("Proton", "proton")]:
            workers[tool] = (Worker(eager, options=["--profiler", profiler]), eager)
    return workers


def steady_turn(worker, name):
    """A pause earns stacks more time than a steady program has, so some steps use that up first."""
    worker.turn(name, 2 * STEPS[name])
    return worker.turn(name, STEPS[name])["seconds"]


def measure(rocmtop, floor, directory, names):
    """Returns, for each workload and tool, the seconds of a step in each round of one set of processes."""
    workers = start_workers(rocmtop, floor, directory, names)
    for worker, _ in workers.values():
        worker.answer()
    with viewer_of(directory):
        for name in names:
            workers[AFTER_A_VIEWER][0].turn(name, STEPS[name])
    time.sleep(0.5)
    times = {}
    for name in names:
        tools = [tool for tool, (_, own) in workers.items() if name in own]
        times[name] = {tool: [] for tool in tools}
        for _ in range(ROUNDS):
            for tool in random.sample(tools, len(tools)):
                times[name][tool].append(steady_turn(workers[tool][0], name))
    for worker, _ in workers.values():
        worker.process.stdin.close()
    for worker, _ in workers.values():
        worker.finish()
    whole, sample = (json.loads((directory / name).read_text()) for name in ["all.json", "duty.json"])
    assert whole["complete"] and whole["kernels"], f"rocmtop missed something: {whole['warnings']}"
    assert sample["estimated"] and sample["kernels"] and not sample["lost_events"], sample["warnings"]
    return times


def measure_stacks(rocmtop, directory, names):
    """Does the same as `measure`, in many more rounds, with rocmtop under `--stacks off` in the place of no tool."""
    flags = {"none": ["--stacks", "off"], "none again": ["--stacks", "off"], "stacks": [], "--operators": ["--operators"]}
    reports = {tool: directory / tool for tool in flags}
    workers = {tool: Worker(names, [rocmtop, *flags[tool], "--summary", "json", "--summary-file", reports[tool], "--"]) for tool in flags}
    for worker in workers.values():
        worker.answer()
    times = {name: {tool: [] for tool in flags} for name in names}
    for name in names:
        for _ in range(ROUNDS):
            for tool in random.sample(list(flags), len(flags)):
                times[name][tool].append(steady_turn(workers[tool], name))
                times[name][tool] += [workers[tool].turn(name, STEPS[name])["seconds"] for _ in range(2)]
    for tool, worker in workers.items():
        memory = resident_mebibytes(worker.process.pid)
        worker.finish()
        share = json.loads(reports[tool].read_text())["processes"][0]["probe_cpu_percent"]
        print(f"{tool}: {memory:.0f} MiB resident, the probe's threads took {share} % of a core")
    return times


def resident_mebibytes(launcher):
    """Returns the memory of the program that a rocmtop has launched."""
    (child,) = (pid for path in Path(f"/proc/{launcher}/task").glob("*/children") for pid in path.read_text().split())
    return int(Path(f"/proc/{child}/statm").read_text().split()[1]) / 256


def ratios(times, tool):
    return [own / none for own, none in zip(times[tool], times["none"], strict=True)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("rocmtop")
    parser.add_argument("sets", type=int, nargs="?", default=5)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--stacks", action="store_true")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS), metavar="WORKLOAD")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        floor = build_floor(Path(directory)) if options.peers else None
        own = [Path(tempfile.mkdtemp(dir=directory)) for _ in range(options.sets)]
        sets = [measure_stacks(options.rocmtop, each, options.only) if options.stacks else measure(options.rocmtop, floor, each, options.only) for each in own]
    print("| Workload | Tool | ms a step | ÷ none | Best set | Worst set |\n|---|---|--:|--:|--:|--:|")
    for name in sets[0]:
        results = [times[name] for times in sets]
        for tool in results[0]:
            step = statistics.median(seconds for times in results for seconds in times[tool])
            overall = statistics.median(ratio for times in results for ratio in ratios(times, tool))
            by_set = [statistics.median(ratios(times, tool)) for times in results]
            print(f"| {name} | {tool} | {step * 1e3:.3f} | {overall:.3f} | {min(by_set):.3f} | {max(by_set):.3f} |")


if __name__ == "__main__":
    main()

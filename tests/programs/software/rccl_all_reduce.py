"""Calls RCCL's all-reduce on the GPUs of one process: rccl_all_reduce.py [STEPS GPUS [REPLAYS]]

With REPLAYS it then captures two smaller ones into a graph for each GPU, and replays those amid a burst of other calls.
"""

import ctypes
import sys

STEPS, GPUS = map(int, sys.argv[1:3] or [10, 2])
REPLAYS = int(sys.argv[3]) if sys.argv[3:] else 0
FLOATS = 1 << 16
NCCL_FLOAT, NCCL_SUM, RELAXED = 7, 0, 2

hip = ctypes.CDLL("libamdhip64.so")
rccl = ctypes.CDLL("librccl.so")


def check(status):
    if status != 0:
        raise RuntimeError(f"a call returned {status}")


communicators = (ctypes.c_void_p * GPUS)()
check(rccl.ncclCommInitAll(communicators, GPUS, None))
ranks = []
for gpu in range(GPUS):
    buffer, stream = ctypes.c_void_p(), ctypes.c_void_p()
    check(hip.hipSetDevice(gpu))
    check(hip.hipMalloc(ctypes.byref(buffer), ctypes.c_size_t(4 * FLOATS)))
    check(hip.hipStreamCreate(ctypes.byref(stream)))
    ranks.append((ctypes.c_void_p(communicators[gpu]), buffer, stream))


def all_reduce(floats):
    check(rccl.ncclGroupStart())
    for communicator, buffer, stream in ranks:
        count = ctypes.c_size_t(floats)
        check(rccl.ncclAllReduce(buffer, buffer, count, NCCL_FLOAT, NCCL_SUM, communicator, stream))
    check(rccl.ncclGroupEnd())


def synchronize():
    for _, _, stream in ranks:
        check(hip.hipStreamSynchronize(stream))


def end_capture(gpu, stream):
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    check(hip.hipSetDevice(gpu))
    check(hip.hipStreamEndCapture(stream, ctypes.byref(graph)))
    check(hip.hipGraphInstantiate(ctypes.byref(executable), graph, None, None, ctypes.c_size_t(0)))
    check(hip.hipGraphDestroy(graph))
    return executable


for step in range(STEPS):
    all_reduce(FLOATS)
    synchronize()
    print("step", step)

if REPLAYS:
    for _, _, stream in ranks:
        check(hip.hipStreamBeginCapture(stream, RELAXED))
    all_reduce(FLOATS // 2)
    all_reduce(FLOATS // 4)
    executables = [end_capture(gpu, stream) for gpu, (_, _, stream) in enumerate(ranks)]
    for _ in range(REPLAYS):
        for gpu, (_, _, stream) in enumerate(ranks):
            check(hip.hipSetDevice(gpu))
            check(hip.hipGraphLaunch(executables[gpu], stream))
        for _ in range(2000):
            synchronize()
    # A communicator waits for its graphs before it ends.
    for executable in executables:
        check(hip.hipGraphExecDestroy(executable))

for communicator, _, _ in ranks:
    check(rccl.ncclCommDestroy(communicator))

"""Starts workers that use the GPU for a moment: workers.py START_METHOD LIBRARY."""

import ctypes
import multiprocessing
import os
import sys


def work(library, rank):
    os.environ["RANK"] = str(rank)
    ctypes.CDLL(library).work(ctypes.c_long(10))


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    # The last one starts when the others have ended.
    for ranks in [(0, 1, 2), (3,)]:
        workers = [context.Process(target=work, args=(sys.argv[2], rank)) for rank in ranks]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
            assert worker.exitcode == 0

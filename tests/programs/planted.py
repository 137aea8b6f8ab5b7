"""Plants idle time and kernels on known lines: planted.py LIBRARY MODE. The library is built from planted.hip.

It prints each cause's nanoseconds by its own clock. A test finds a line by the comment at its end.
"""

import collections
import ctypes
import gc
import sys
import threading
import time

gpu = ctypes.CDLL(sys.argv[1])
spent = collections.Counter()


def embed():
    gpu.launch(1000)  # embed


class Attention:
    def forward(self):
        gpu.launch(2000)  # attend


def projéct():
    for _ in range(2):
        gpu.launch(2000)  # project


def tokenize():
    # A gap under 30 ms has too few samples for the test's tolerance, so this takes as long on a fast machine.
    end = time.monotonic() + 0.06
    while time.monotonic() < end:
        sum(range(400_000))  # tokenize


def write_log():
    time.sleep(0.09)  # write_log


def augment():
    gpu.compute_natively(60_000)  # augment


def collect():
    for _ in range(3):
        gc.collect()


def share_the_gil():
    """Wakes while another thread holds the GIL for one long instruction."""
    other = threading.Thread(target=lambda: sum(range(6_000_000)))
    other.start()
    other.join()


def plant(cause, source):
    gpu.synchronize()  # synchronize
    began = time.perf_counter_ns()
    cause()
    spent[cause.__name__] += time.perf_counter_ns() - began
    source()


def causes():
    embed()
    for _ in range(8):
        plant(tokenize, Attention().forward)
        plant(write_log, projéct)
        plant(augment, embed)


def interpreter():
    garbage = [[number] for number in range(700_000)]
    gpu.call_back(ctypes.CFUNCTYPE(None)(embed))
    for _ in range(8):
        plant(collect, embed)
        plant(share_the_gil, embed)
    return garbage


def ending():
    """Ends the interpreter while other threads launch from deep stacks."""

    def descend(depth):
        return descend(depth - 1) if depth else gpu.launch(1)

    def launch_for_ever():
        while True:
            descend(400)

    embed()
    for _ in range(3):
        threading.Thread(target=launch_for_ever, daemon=True).start()
    time.sleep(0.3)


def training():
    """PyTorch runs on the CPU here, with one operator of ours that launches on the GPU."""
    import torch

    @torch.library.custom_op("planted::scale", mutates_args=())
    def scale(values: torch.Tensor, blocks: int) -> torch.Tensor:
        gpu.launch(blocks // 2)
        gpu.launch(blocks // 2)
        return values * 2

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values, blocks):
            ctx.blocks = blocks
            return scale(values, blocks)

        @staticmethod
        def backward(ctx, gradient):
            return scale(gradient, 3 * ctx.blocks), None

    class Model(torch.nn.Module):
        def forward(self, values):
            values = Scale.apply(values, 1000)  # first layer
            return Scale.apply(values.t().float(), 2000)  # second layer

    embed()
    values = torch.ones(3, 5, dtype=torch.bfloat16, requires_grad=True)
    for _ in range(4):
        Model()(values).sum().backward()


globals()[sys.argv[2]]()
gpu.synchronize()
for name, ns in spent.items():
    print(name, ns)

"""Trains in PyTorch, and leaks, runs out of memory, faults or hangs on a known line: dying.py MODE [RANK DIRECTORY]

A test finds a line by the comment at its end. With a rank, two of these share one GPU and talk through NCCL.
"""

import ctypes
import datetime
import json
import os
import sys
import time

import torch
from torch import distributed

MIB = 1 << 20
model = torch.nn.Sequential(torch.nn.Linear(2048, 8192), torch.nn.GELU(), torch.nn.Linear(8192, 2048)).cuda()
optimizer = torch.optim.AdamW(model.parameters())


def step():
    output = model(torch.randn(512, 2048, device="cuda"))  # output
    loss = output.square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    return output.detach()


def tensor_of(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")  # tensor_of


def print_stats_and_exit():
    """Exits before Python frees the tensors, and through libc, so that the probe hears of it."""
    torch.cuda.synchronize()
    print(json.dumps(torch.cuda.memory_stats()), flush=True)
    ctypes.CDLL(None).exit(0)


def healthy():
    for number in range(400):
        step()
        if number == 200:
            torch.save(model.state_dict(), os.devnull)
            time.sleep(2)
    print_stats_and_exit()


def leak():
    outputs = [step() for _ in range(600)]
    assert outputs
    print_stats_and_exit()


def out_of_memory():
    kept = []
    while True:
        kept.append(tensor_of(8192 * MIB))  # keeps
        step()


def recovers():
    """The allocator frees its cache when the driver refuses a block, and tries again."""
    free = torch.cuda.mem_get_info()[0]
    tensor_of(free * 6 // 10)
    tensor_of(free * 7 // 10)
    for _ in range(20):
        step()
    print_stats_and_exit()


def bad_index():
    table, indices = torch.zeros(10, 8, device="cuda"), torch.tensor([3, 10], device="cuda")
    step()
    torch.nn.functional.embedding(indices, table)  # embedding
    step()


def join(rank, directory):
    # NCCL refuses two ranks on one GPU unless it takes them for two machines.
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    os.environ.update(TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="100", TORCH_NCCL_DUMP_ON_TIMEOUT="0")
    timeout = datetime.timedelta(seconds=8)
    distributed.init_process_group("nccl", f"file://{directory}/store", timeout, world_size=2, rank=rank)
    gradients = torch.ones(MIB, device="cuda")
    for _ in range(20):
        step()
        distributed.all_reduce(gradients)
    torch.cuda.synchronize()
    return gradients


def reduces(rank, directory):
    gradients = join(rank, directory)
    gathered = torch.empty(2 * MIB, device="cuda")
    for _ in range(5):
        distributed.all_gather_into_tensor(gathered, gradients)
    torch.cuda.synchronize()
    distributed.destroy_process_group()


def replays(rank, directory):
    gradients = join(rank, directory)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        distributed.all_reduce(gradients[:1024])
        gradients.zero_()
        distributed.all_reduce(gradients[:2048])
    for _ in range(100):
        graph.replay()
        # So many launches make stacks a sample.
        for _ in range(300):
            gradients.neg_()
    torch.cuda.synchronize()
    # A communicator waits for its graphs before it ends.
    graph.reset()
    distributed.destroy_process_group()


def missing_rank(rank, directory):
    gradients = join(rank, directory)
    if rank == 1:
        time.sleep(12)  # stays away
        os._exit(1)
    distributed.all_reduce(gradients)  # waits
    torch.cuda.synchronize()


def mismatch(rank, directory):
    gradients = join(rank, directory)
    if rank == 0:
        distributed.all_reduce(gradients)  # one side
    else:
        distributed.broadcast(gradients[:1000], 0)  # other side
        time.sleep(12)
    torch.cuda.synchronize()


for _ in range(12):
    step()
globals()[sys.argv[1]](*([int(sys.argv[2]), sys.argv[3]] if sys.argv[2:] else []))

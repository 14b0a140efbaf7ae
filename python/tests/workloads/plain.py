"""PyTorch's own ways to train, on the backend that the argument names. Nothing here imports tutti."""

import contextlib
import sys

import torch
import torch.distributed as dist
from task import Network, finish, loss_of, report, samples
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel


def train(model, optimizer=None, steps=30, accumulate=1, more=lambda _step: {}):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.05 / accumulate)
    for step in range(steps * accumulate):
        last = (step + 1) % accumulate == 0
        with contextlib.nullcontext() if last else model.no_sync():
            loss_of(model, samples(1000 * dist.get_rank() + step), **more(step)).backward()
        if last:
            optimizer.step()
            optimizer.zero_grad()
    return model


def ddp():
    return train(DistributedDataParallel(Network(), bucket_cap_mb=0.0005)).module


def ddp_unused():
    model = DistributedDataParallel(Network(with_unused=True), find_unused_parameters=True)
    return train(model, more=lambda step: {"branch": (step + dist.get_rank()) % 4 == 0}).module


def ddp_join():
    model = DistributedDataParallel(Network())
    with model.join():
        train(model, steps=25 + 4 * dist.get_rank())
    return model.module


def ddp_no_sync():
    return train(DistributedDataParallel(Network()), accumulate=3).module


def fsdp2():
    model = Network()
    for part in [model.first, model.last, model]:
        fully_shard(part)
    return train(model)


def zero():
    model = DistributedDataParallel(Network())
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.03)).module


dist.init_process_group(sys.argv[1])
for way in [ddp, ddp_unused, ddp_join, ddp_no_sync, fsdp2, zero]:
    report(way.__name__, way())
finish()

"""PyTorch's own ways to train, in the default group. Nothing here imports tutti."""

import contextlib

import torch
import torch.distributed as dist
from task import Network, loss_of, samples
from torch.distributed.device_mesh import init_device_mesh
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


def ddp(device):
    return train(DistributedDataParallel(Network().to(device), bucket_cap_mb=0.0005)).module


def ddp_unused(device):
    model = DistributedDataParallel(Network(with_unused=True).to(device), find_unused_parameters=True)
    return train(model, more=lambda step: {"branch": (step + dist.get_rank()) % 4 == 0}).module


def ddp_join(device):
    model = DistributedDataParallel(Network().to(device))
    with model.join():
        train(model, steps=25 + 4 * dist.get_rank())
    return model.module


def ddp_no_sync(device):
    return train(DistributedDataParallel(Network().to(device)), accumulate=3).module


def fsdp2(device):
    model = Network().to(device)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for part in [model.first, model.last, model]:
        fully_shard(part, mesh=mesh)
    return train(model)


def zero(device):
    model = DistributedDataParallel(Network().to(device))
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.03)).module


WAYS = [ddp, ddp_unused, ddp_join, ddp_no_sync, fsdp2, zero]

"""What every workload learns, and how it reports."""

import json
import os

import torch
import torch.distributed as dist
from torch import nn


class Network(nn.Module):
    """`sometimes` takes part only where `branch` says so, and `never` not at all."""

    def __init__(self, with_unused=False):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(8, 31)
        self.last = nn.Linear(31, 1)
        if with_unused:
            self.sometimes = nn.Linear(31, 31)
            self.never = nn.Linear(2, 2)

    def forward(self, inputs, branch=False):
        hidden = torch.tanh(self.first(inputs))
        return self.last(hidden + self.sometimes(hidden) if branch else hidden)


def samples(seed, count=16):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs[:, :1] - 2 * inputs[:, 1:2] + inputs[:, 2:3].sin()


def loss_of(model, batch, **more):
    inputs, targets = (each.to(next(model.parameters()).device) for each in batch)
    return nn.functional.mse_loss(model(inputs, **more), targets)


def held_out_loss(model):
    with torch.no_grad():
        return loss_of(model, samples(-1, 500)).item()


def report(name, model):
    loss, untrained = held_out_loss(model), held_out_loss(Network())
    line = {"name": name, "backend": dist.get_backend(), "rank": dist.get_rank(), "loss": loss, "before": untrained}
    os.write(1, f"\nreport {json.dumps(line)}\n".encode())


def finish():
    dist.barrier()
    if dist.get_backend() == "gloo":
        os._exit(0)  # its threads now and then abort an interpreter that is ending
    dist.destroy_process_group()

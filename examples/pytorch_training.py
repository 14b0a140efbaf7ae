"""Trains a small classifier on several processes, over tutti.

    torchrun --nproc-per-node 2 pytorch_training.py [--average-every STEPS]

Gradients are averaged at every step. With --average-every that is so only inside each host, and the hosts average their
parameters once in so many steps.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

import tutti  # for the summary and for parameter averaging; the backend itself needs no import

FEATURES, CLASSES, STEPS = 32, 10, 300


def draw(count: int, random: torch.Generator, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy copies of patterns that are the same on every rank."""
    patterns = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
    labels = torch.randint(CLASSES, (count,), generator=random)
    return (patterns[labels] + torch.randn(count, FEATURES, generator=random)).to(device), labels.to(device)


def train(average_every: int | None, device: torch.device) -> float:
    network = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES)).to(device)
    averager = tutti.ParameterAverager(network, world=average_every) if average_every is not None else None
    model = nn.parallel.DistributedDataParallel(network, process_group=tutti.host_group() if averager else None)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    random = torch.Generator().manual_seed(1 + dist.get_rank())
    for _ in range(STEPS):
        inputs, labels = draw(32, random, device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        if averager:
            averager.average_parameters(model.parameters())
    if averager:
        averager.average_over_world(model.parameters())

    inputs, labels = draw(1000, random, device)
    accuracy = (network(inputs).argmax(1) == labels).float().mean()
    dist.all_reduce(accuracy, dist.ReduceOp.AVG)
    return float(accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--average-every", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)

    dist.init_process_group("tutti")
    accuracy = train(arguments.average_every, device)
    if dist.get_rank() == 0:
        print(f"{tutti.summary()}\naccuracy {accuracy:.1%} after {STEPS} steps")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Times `dist.all_reduce` from Python, on tutti and on PyTorch's own backend in turn. Start it like any job.

On a GPU a call only enqueues, so the figure is the host's time. It is the median of the batches, on the slowest rank.
"""

import argparse
import os
import statistics
import time
from typing import cast

import torch
import torch.distributed as dist

from figures import name_size

SIZES = (8, 1 << 13, 1 << 20)
BATCHES, CALLS = 7, 20


def microseconds_a_call(data: torch.Tensor, group: dist.ProcessGroup) -> float:
    dist.all_reduce(torch.zeros(1))  # a barrier on the host
    start = time.perf_counter()
    for _ in range(CALLS):
        dist.all_reduce(data, dist.ReduceOp.MAX, group)
    taken = torch.tensor((time.perf_counter() - start) / CALLS * 1e6)
    if not data.eq(dist.get_world_size() - 1).all():
        raise RuntimeError(f"{dist.get_backend(group)} got a maximum wrong")
    dist.all_reduce(taken, dist.ReduceOp.MAX)
    return taken.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    device = torch.device(parser.parse_args().device)
    peer = dist.get_default_backend_for_device(device)
    dist.init_process_group("tutti")
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    groups = [cast(dist.ProcessGroup, dist.new_group(backend=backend)) for backend in ("tutti", peer)]

    def say(*cells: str) -> None:
        if dist.get_rank() == 0:
            print(f"| {' | '.join(cells)} |", flush=True)

    say("bytes", "tutti, µs", f"{peer}, µs", "ratio")
    say(*["---"] * 4)
    for size in SIZES:
        tensors = [torch.full((size // 4,), float(dist.get_rank()), device=device) for _ in groups]
        batches = [list(map(microseconds_a_call, tensors, groups)) for _ in range(1 + BATCHES)]
        own, theirs = map(statistics.median, zip(*batches[1:], strict=True))  # the first connects
        say(name_size(size), f"{own:.1f}", f"{theirs:.1f}", f"{own / theirs:.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Local SGD, with a period for each level of the machine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.model_averaging.averagers import ModelAverager

from tutti._topology import host_group, island_group

Parameters = Iterable[torch.Tensor] | Iterable[dict[str, Any]]


class ParameterAverager(ModelAverager):
    """Averages parameters every so many steps inside each NVLink island, inside each host, and over the world.

    Every rank makes one, and calls `average_parameters` after each optimizer step, as `PostLocalSGDOptimizer` does.
    Where several levels are due the widest runs, and a level with no period never does. Nothing is averaged during the
    first `warmup_steps`. Hosts and islands may differ in size.
    """

    def __init__(
        self, *, island: int | None = None, host: int | None = None, world: int | None = None, warmup_steps: int = 0
    ) -> None:
        periods = {"world": world, "host": host, "island": island}
        for level, period in periods.items():
            if period is not None and (not isinstance(period, int) or period < 1):
                raise ValueError(f"tutti: the period for `{level}` is {period!r}, but must be a whole number above 0")
        if not any(periods.values()):
            raise ValueError("tutti: give a period for at least one of `island`, `host` and `world`")
        if warmup_steps < 0:
            raise ValueError(f"tutti: `warmup_steps` is {warmup_steps}, but must be 0 or more")
        super().__init__()
        self.warmup_steps = warmup_steps
        self._require_same_on_all_ranks({**periods, "warmup_steps": warmup_steps})
        groups = {"world": lambda: self.process_group, "host": host_group, "island": island_group}
        self._levels = [(period, groups[level]()) for level, period in periods.items() if period]

    def average_parameters(self, params: Parameters) -> None:
        """Counts a step, and averages if that ends a period. `params` are tensors, or an optimizer's `param_groups`."""
        self.step += 1
        steps = self.step - self.warmup_steps
        for period, group in self._levels:
            if steps > 0 and steps % period == 0:
                _average(params, group)
                return

    def average_over_world(self, params: Parameters) -> None:
        """Makes all replicas the same now, as before saving or testing one. It counts no step."""
        _average(params, self.process_group)

    def _require_same_on_all_ranks(self, own: dict[str, int | None]) -> None:
        everyone: list[object] = [None] * dist.get_world_size()
        dist.all_gather_object(everyone, own)
        for rank, theirs in enumerate(everyone):
            if theirs != everyone[0]:
                raise ValueError(f"tutti: rank 0 averages with {everyone[0]}, but rank {rank} with {theirs}")


def _average(params: Parameters, group: dist.ProcessGroup) -> None:
    if group.size() == 1:
        return
    alike = defaultdict(list)
    for tensor in _floating(params):
        alike[tensor.device, tensor.dtype].append(tensor.detach())
    options = dist.AllreduceCoalescedOptions()
    options.reduceOp = dist.ReduceOp(dist.ReduceOp.AVG)
    for work in [group.allreduce_coalesced(tensors, options) for tensors in alike.values()]:
        work.wait()


def _floating(params: Parameters) -> Iterator[torch.Tensor]:
    """Each once. Whether one has a gradient in this step plays no part, since that may differ between ranks."""
    seen = set()
    for entry in params:
        for tensor in entry["params"] if isinstance(entry, dict) else [entry]:
            if (tensor.is_floating_point() or tensor.is_complex()) and id(tensor) not in seen:
                seen.add(id(tensor))
                yield tensor

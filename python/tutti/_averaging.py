"""Local SGD, with a period for each level of the machine."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.model_averaging.averagers import ModelAverager
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tutti import _native
from tutti._topology import has_island_across_hosts, host_group, island_group

Parameters = Iterable[torch.Tensor] | Iterable[dict[str, Any]]

STATE_FORMAT = 1
WORLD = 2  # as the schedule numbers the levels


class ParameterAverager(ModelAverager):
    """Averages parameters every so many steps inside each NVLink island, inside each host, and over the world.

    Every rank makes one, and calls `average_parameters` after each optimizer step, as `PostLocalSGDOptimizer` does.
    Where several levels are due the widest runs, and a level with no period never does. Nothing is averaged during the
    first `warmup_steps`. A rank counts by the samples that it has taken since it last averaged over that level or a
    wider one. Ranks may take different numbers of steps, if each ends its epoch with `finish_epoch`.

    With a `model`, all ranks start from rank 0's, and ranks that average take the buffers of the first among them.
    """

    def __init__(
        self,
        model: torch.nn.Module | None = None,
        *,
        island: int | None = None,
        host: int | None = None,
        world: int | None = None,
        warmup_steps: int = 0,
    ) -> None:
        periods = {"world": world, "host": host, "island": island}
        for level, period in periods.items():
            if period is not None and (not isinstance(period, int) or not 0 < period < 2**32):
                raise ValueError(f"tutti: the period for `{level}` is {period!r}, but must be a whole number above 0")
        if not any(periods.values()):
            raise ValueError("tutti: give a period for at least one of `island`, `host` and `world`")
        if warmup_steps < 0:
            raise ValueError(f"tutti: `warmup_steps` is {warmup_steps}, but must be 0 or more")
        self.warmup_steps = warmup_steps
        island_is_wider = bool(island and host) and has_island_across_hosts()
        self._schedule = _native.Schedule(island or 0, host or 0, world or 0, island_is_wider)
        super().__init__()
        everyone = _gather({**periods, "warmup_steps": warmup_steps, "model": model is not None}, self.process_group)
        for rank, theirs in everyone.items():
            if theirs != everyone[0]:
                raise ValueError(f"tutti: rank 0 averages with {everyone[0]}, but rank {rank} with {theirs}")
        self._groups: list[Any] = [
            island_group() if island else None,
            host_group() if host else None,
            self.process_group,
        ]
        self._model = torch.nn.Module() if model is None else model
        _broadcast([*self._model.parameters(), *self._model.buffers()], self.process_group)
        self._start: _StartingWeights | None = _StartingWeights()

    @property
    def step(self) -> int:
        """This rank's steps of the warm-up and of this epoch. To set it forgets the samples so far."""
        return self._warm_steps + self._schedule.steps

    @step.setter
    def step(self, step: int) -> None:
        self._warm_steps = min(step, self.warmup_steps)
        self._schedule.restart_at(step - self._warm_steps)

    def average_parameters(self, params: Parameters, samples: int = 1) -> None:
        """Counts a step, and averages if that ends a period. `params` are tensors, or an optimizer's `param_groups`."""
        if not 0 <= samples <= self._schedule.most_samples:
            raise ValueError(f"tutti: `samples` is {samples}, but must be from 0 to {self._schedule.most_samples}")
        calls = self._calls_on(params)
        if self._warm_steps < self.warmup_steps:
            self._warm_steps += 1
        else:
            self._schedule.step(samples, calls)

    def finish_epoch(self, params: Parameters) -> None:
        """Takes part in the others' averaging until all are here. Then replicas are equal, and periods start anew.

        An epoch that ends within the warm-up of every rank averages nothing.
        """
        self._schedule.finish_epoch(self._calls_on(params))
        if self.warmup_steps:
            self.step = max(_gather(self.step, self.process_group).values())

    def average_over_world(self, params: Parameters) -> None:
        """Makes all replicas the same now, with equal weights, as before saving or testing one. It counts no step."""
        _Round(self, params).average(WORLD, None)
        self._schedule.restart_at(self._schedule.steps)

    def state_dict(self) -> dict[str, Any]:
        """This rank's place in the schedule, and its samples since each averaging."""
        return {"format": STATE_FORMAT, "step": self.step, "schedule": self._schedule.save()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("format") != STATE_FORMAT or not isinstance(state.get("step"), int) or state["step"] < 0:
            raise ValueError(f"tutti: this is no ParameterAverager's state of format {STATE_FORMAT}: {state!r:.200}")
        if "schedule" in state:
            self._schedule.load(state["schedule"])
            self._warm_steps = state["step"] - self._schedule.steps
        else:
            self.step = state["step"]

    def _calls_on(self, params: Parameters) -> "_Round":
        calls = _Round(self, params)
        if self._start is not None:
            self._require_same_start(self._start.digests_of(calls.tensors))
        return calls

    def _require_same_start(self, digests: list[int | None]) -> None:
        """Replicas that resume in the middle of a period differ by right."""
        self._start = None
        everyone = _gather((self.step, digests), self.process_group)
        _require_same_step({rank: step for rank, (step, _) in everyone.items()})
        first = min(everyone)
        for rank, (_, theirs) in everyone.items():
            for index, pair in enumerate(zip(everyone[first][1], theirs, strict=False)):
                if self.step == 0 and None not in pair and pair[0] != pair[1]:
                    raise RuntimeError(
                        f"tutti: parameter {index} starts with other values on rank {rank} than on rank {first}. Give "
                        "ParameterAverager the model, or load its state_dict() too if this run is resumed."
                    )


class _Round:
    """The calls that the schedule asks for, if a round is due."""

    def __init__(self, averager: ParameterAverager, params: Parameters) -> None:
        self._averager = averager
        self._params = params

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        return _floating(self._params)

    def all_gather(self, level: int, report: int) -> list[int]:
        """A report is odd if its rank has run out, and so may be at any step."""
        everyone = self._exchange(level, [report, self._averager._schedule.steps])
        warm = self._averager.warmup_steps
        _require_same_step({rank: warm + steps for rank, (theirs, steps) in everyone.items() if theirs % 2 == 0})
        return [theirs for theirs, _ in everyone.values()]

    def average(self, level: int, share: float | None) -> None:
        """`share` is this rank's weight, unless all are equal."""
        group = self._averager._groups[level]
        if group.size() == 1 or not self.tensors:
            return
        buffers = dict(self._averager._model.named_buffers())
        self._require_finite(level, buffers)
        alike = defaultdict(list)
        for tensor in self.tensors:
            alike[tensor.device, tensor.dtype].append(tensor.detach())
        for each in alike.values():
            if share is None:
                options = dist.AllreduceCoalescedOptions()
                options.reduceOp = dist.ReduceOp(dist.ReduceOp.AVG)
                group.allreduce_coalesced(each, options).wait()
            else:
                _sum_weighted(each, share, group)
        # From a rank that has trained.
        has_trained = [*self._exchange(level, [int(share > 0)]).values()] if share is not None and buffers else [[1]]
        _broadcast(buffers.values(), group, has_trained.index([1]))

    def _require_finite(self, level: int, buffers: dict[str, torch.Tensor]) -> None:
        """A buffer may be a mask, which holds infinities by right."""
        flaws = [
            _first_where(self.tensors, lambda each: ~each.isfinite()),
            _first_where([*buffers.values()], torch.isnan),
        ]
        for rank, (step, parameter, buffer) in self._exchange(level, [self._averager.step, *flaws]).items():
            if max(parameter, buffer) >= 0:
                which = f"parameter {parameter}" if parameter >= 0 else f"buffer {[*buffers][buffer]}"
                raise RuntimeError(
                    f"tutti: {which} of rank {rank} is not finite at step {step}, so nothing was averaged"
                )

    def _exchange(self, level: int, numbers: list[int]) -> dict[int, list[int]]:
        """By rank in the world."""
        group = self._averager._groups[level]
        own = torch.tensor(numbers, device=self.tensors[0].device if self.tensors else "cpu")
        reports = own.new_empty(group.size(), len(own))
        dist.all_gather(list(reports), own, group)
        return dict(zip(dist.get_process_group_ranks(group), reports.tolist(), strict=True))


class _StartingWeights:
    """An averager first sees the parameters after a step, so this notes them before any optimizer takes one."""

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}
        self._hook = register_optimizer_step_pre_hook(self._note)

    def digests_of(self, tensors: list[torch.Tensor]) -> list[int | None]:
        """Ends the watch. A tensor that no optimizer has stepped has none."""
        self._hook.remove()
        return [self._digests.get(id(tensor)) for tensor in tensors]

    def _note(self, optimizer: torch.optim.Optimizer, *_arguments: object) -> None:
        for tensor in _floating(optimizer.param_groups):
            is_plain = type(tensor.data) is torch.Tensor and tensor.layout == torch.strided
            if is_plain and id(tensor) not in self._digests:
                self._digests[id(tensor)] = zlib.crc32(
                    tensor.data.cpu().flatten().contiguous().view(torch.uint8).numpy().data
                )


def _gather(own: object, group: dist.ProcessGroup) -> dict[int, Any]:
    """By rank in the world."""
    everyone: list[Any] = [None] * group.size()
    dist.all_gather_object(everyone, own, group)
    return dict(zip(dist.get_process_group_ranks(group), everyone, strict=True))


def _sum_weighted(tensors: list[torch.Tensor], weight: float, group: dist.ProcessGroup) -> None:
    """In float32 at the least, so that 16-bit parameters are rounded once."""
    flat = torch.cat([each.flatten() for each in tensors]).to(torch.promote_types(tensors[0].dtype, torch.float32))
    dist.all_reduce(flat.mul_(weight), group=group)
    for tensor, mean in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))


def _broadcast(tensors: Iterable[torch.Tensor], group: dist.ProcessGroup, root: int = 0) -> None:
    for work in [group.broadcast(tensor.data, root) for tensor in tensors]:
        work.wait()


def _require_same_step(steps: dict[int, int]) -> None:
    first = min(steps, default=0)
    for rank, step in steps.items():
        if step != steps[first]:
            raise RuntimeError(
                f"tutti: the averager of rank {first} is at step {steps[first]}, but that of rank {rank} at step "
                f"{step}. To resume, load its state_dict() on every rank."
            )


@torch.no_grad()
def _first_where(tensors: list[torch.Tensor], is_flaw: Callable[[torch.Tensor], torch.Tensor]) -> int:
    """Or -1. A sum is quick to take, and finite only if every element is."""
    sums_finite = [tensor.sum().isfinite().to(tensors[0].device) for tensor in tensors]
    fine = torch.stack(sums_finite).tolist() if tensors else []
    return next((i for i, each in enumerate(tensors) if not fine[i] and is_flaw(each).any()), -1)


def _floating(params: Parameters) -> list[torch.Tensor]:
    """Each once. Whether one has a gradient in this step plays no part, since that may differ between ranks."""
    listed = (tensor for entry in params for tensor in (entry["params"] if isinstance(entry, dict) else [entry]))
    return list({id(each): each for each in listed if each.is_floating_point() or each.is_complex()}.values())

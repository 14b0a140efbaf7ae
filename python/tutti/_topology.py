"""What tutti has found out about where the ranks are."""

import weakref
from collections import defaultdict
from typing import cast

import torch.distributed as dist

from tutti import _native
from tutti._backend import backend_of

_made: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[str, dist.ProcessGroup]] = weakref.WeakKeyDictionary()


def summary(group: dist.ProcessGroup | None = None) -> str:
    """The group's ranks, hosts, transports, GPUs and NVLink islands, as text. It is not collective."""
    return _ranks_of(group or _world()).summary()


def host_group() -> dist.ProcessGroup:
    """The ranks of this host. The first call makes the groups, so every rank must make it."""
    return _group_at("host", _ranks_of(_world()).hosts())


def island_group() -> dist.ProcessGroup:
    """The ranks whose GPUs NVLink joins to this one's, or else this rank alone. Every rank makes the first call."""
    return _group_at("island", _ranks_of(_world()).islands())


def has_island_across_hosts() -> bool:
    world = _ranks_of(_world())
    return len(set(zip(world.islands(), world.hosts(), strict=True))) > len(set(world.islands()))


def _group_at(level: str, number_of_each_rank: list[int]) -> dist.ProcessGroup:
    groups = _made.setdefault(_world(), {})
    if level not in groups:
        members = defaultdict(list)
        for rank, number in enumerate(number_of_each_rank):
            members[number].append(rank)
        own, _ = dist.new_subgroups_by_enumeration(list(members.values()))
        groups[level] = cast(dist.ProcessGroup, own)  # every rank is in one
    return groups[level]


def _world() -> dist.ProcessGroup:
    if dist.group.WORLD is None:
        raise RuntimeError('tutti: there is no process group yet. Call init_process_group("tutti") first.')
    return dist.group.WORLD


def _ranks_of(group: dist.ProcessGroup) -> _native.Group:
    backend = backend_of(group)
    if backend is None:
        raise ValueError(
            f'tutti: this process group\'s backend is "{dist.get_backend(group)}". '
            'Start it with "tutti", or with "cpu:tutti,cuda:nccl".'
        )
    return backend.group

"""Makes the backend for each process group that PyTorch or a program asks for."""

import functools
import os
import socket
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store, _DistributedBackendOptions

from tutti import _native
from tutti._connect import connect


def group_from_store(
    store: Store, rank: int, world_size: int, timeout: timedelta = timedelta(minutes=30)
) -> dist.ProcessGroup:
    """A process group of the ranks that meet in `store`. It needs no `init_process_group`, and changes none."""
    backend = make_backend(store, rank, world_size, timeout)
    group = dist.ProcessGroup(store, rank, world_size)
    group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for device in ("cpu", "cuda"):
        group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return group


def backend_of(group: dist.ProcessGroup) -> _native.Backend | None:
    """The group's backend for any device, if that is tutti."""
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(backend, _native.Backend):
            return backend
    return None


def create(options: _DistributedBackendOptions, backend_options: object) -> _native.Backend:
    """For the name "tutti"."""
    rank, size, ranks = options.group_rank, options.group_size, options.global_ranks_in_group
    if not ranks and size == 1 and torch.cuda.device_count() > 1 and _native.timeout_setting(options.timeout)[1]:
        warn_of_idle_gpus()
    reconfigures = getattr(options, "enable_reconfigure", False)
    return make_backend(options.store, rank, size, options.timeout, ranks, backend_options, reconfigures)


def make_backend(
    store: Store,
    rank: int,
    size: int,
    timeout: timedelta,
    global_ranks: list[int] | None = None,
    options: object = None,
    reconfigures: bool = False,
    gloo: bool = False,
) -> _native.Backend:
    """`global_ranks` is empty for the default group, and None for a group that stands apart from that."""
    if not 0 <= rank < size:
        raise ValueError(f"tutti: there is no rank {rank} in a group of {size}; ranks count from 0")
    chosen = interfaces_in(options)
    encrypts = os.environ.get("GLOO_DEVICE_TRANSPORT", "").strip().upper() == "TCP_TLS"
    interfaces = chosen or os.environ.get("GLOO_SOCKET_IFNAME", "")
    settings = _native.Settings(interfaces, encrypts, gloo, torch.cuda.device_count() > 0)
    world = backend_of(dist.group.WORLD) if global_ranks and dist.group.WORLD else None
    if reconfigures:
        backend = _native.Backend(store, rank, size, settings, timeout)
    elif global_ranks and world and chosen in ("", world.settings.interfaces) and encrypts <= world.settings.encrypts:
        backend = _native.Backend(world.group.subgroup(global_ranks, "new_group", timeout), settings, timeout)
    else:
        group = connect(store, rank, size, timeout, settings, may_share=global_ranks != [])
        backend = _native.Backend(group, settings, timeout)
    backend.options.global_ranks_in_group = global_ranks or []
    return backend


def interfaces_in(options: object) -> str:
    """Those of the devices in Gloo's options, as TUTTI_INTERFACES lists them."""
    found = []
    for device in getattr(options, "_devices", None) or []:
        if hostname := getattr(device, "hostname", ""):
            addresses = sorted({str(each[4][0]) for each in socket.getaddrinfo(hostname, None)})
            found += [f"{each}/{128 if ':' in each else 32}" for each in addresses]
        elif interface := getattr(device, "interface", ""):
            found.append(interface)
    return ",".join(found)


@functools.cache
def warn_of_idle_gpus() -> None:
    gpus = torch.cuda.device_count()
    warnings.warn(
        f"tutti: this job is a world of one rank, but it can see {gpus} GPUs. If it is meant to use them all, start it "
        f"with: torchrun --nproc-per-node {gpus}. If not, hide the others with CUDA_VISIBLE_DEVICES.",
        stacklevel=1,
    )

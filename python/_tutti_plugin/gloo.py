"""Puts tutti wherever PyTorch or a program would make a ProcessGroupGloo."""

import contextvars
import functools
import inspect
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.distributed import distributed_c10d

_REAL: Any = dist.ProcessGroupGloo


class Device(NamedTuple):
    """Gloo's own opens a port, and does not tell its interface."""

    hostname: str
    interface: str


class GlooOptions(_REAL._Options):  # type: ignore[misc]
    _devices: list[Device] | None = None


class Request(NamedTuple):
    """What PyTorch knows of the group that it is making, and does not tell Gloo's constructor."""

    global_ranks: list[int] | None = None
    options: object = None


_request: contextvars.ContextVar[Request] = contextvars.ContextVar("request")


class _StandIn(type):
    def __instancecheck__(cls, instance: object) -> bool:
        native = sys.modules.get("tutti._native")
        return isinstance(instance, (_REAL, native.Backend) if native else _REAL)


class ProcessGroupGloo(metaclass=_StandIn):
    """Its instances are tutti's backends."""

    Device = Device
    Options = _Options = GlooOptions

    def __new__(
        cls,
        store: Store,
        rank: int,
        size: int,
        timeout: timedelta | GlooOptions = timedelta(minutes=30),
        enable_reconfigure: bool = False,
        options: GlooOptions | None = None,
    ) -> Any:
        from tutti._backend import make_backend

        if isinstance(timeout, GlooOptions):
            options = timeout
        request = _request.get(Request())
        limit: Any = timeout if options is None else options._timeout
        return make_backend(
            store, rank, size, limit, request.global_ranks, options or request.options, enable_reconfigure, gloo=True
        )

    @staticmethod
    def create_device(hostname: str = "", interface: str = "", lazy_init: bool | None = None) -> Any:
        if not hostname and not interface:
            raise ValueError("tutti: create_device needs a `hostname` or an `interface`")
        return Device(hostname, interface)

    @staticmethod
    def create_default_device(lazy_init: bool | None = None) -> Any:
        return Device("", "")


def replace_gloo() -> None:
    for module in (dist, distributed_c10d, torch._C._distributed_c10d):
        vars(module)["ProcessGroupGloo"] = ProcessGroupGloo
    distributed_c10d._new_process_group_helper = _noting_request(distributed_c10d._new_process_group_helper)


def _noting_request(make_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_group)
    def noting(*arguments: Any, **named: Any) -> Any:
        given = inspect.signature(make_group).bind(*arguments, **named).arguments
        token = _request.set(Request(given["global_ranks_in_group"], given.get("backend_options")))
        try:
            return make_group(*arguments, **named)
        finally:
            _request.reset(token)

    return noting

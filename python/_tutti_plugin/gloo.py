"""Puts tutti wherever PyTorch or a program would make a ProcessGroupGloo."""

import contextvars
import functools
import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

_REAL: Any = dist.ProcessGroupGloo


class Device(NamedTuple):
    """Gloo's own opens a port, and does not tell its interface."""

    hostname: str
    interface: str


class Options(_REAL._Options):  # type: ignore[misc]
    _devices: list[Device] | None = None


class Request(NamedTuple):
    """What PyTorch knows of the group that it is making, and does not tell Gloo's constructor."""

    global_ranks: list[int] | None = None
    options: object = None


_request: contextvars.ContextVar[Request] = contextvars.ContextVar("request")


class _StandIn(type):
    def __instancecheck__(cls, instance: object) -> bool:
        from tutti import _native

        return isinstance(instance, _REAL | _native.Backend)


class ProcessGroupGloo(metaclass=_StandIn):
    """Its instances are tutti's backends."""

    Device = Device
    Options = _Options = Options

    def __new__(
        cls,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: timedelta | Options = timedelta(minutes=30),
        enable_reconfigure: bool = False,
        options: Options | None = None,
    ) -> Any:
        from tutti._backend import make_backend

        if not isinstance(timeout, timedelta | float):
            options = timeout
        request = _request.get(Request())
        limit = timeout if options is None else options._timeout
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

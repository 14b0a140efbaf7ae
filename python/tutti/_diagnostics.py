"""What PyTorch has no interface for: the cause of an error as attributes, and a place in its flight recorder."""

import json
import pickle
from typing import Any

import torch
import torch.distributed as dist

from tutti import _native

_c10d: Any = torch._C._distributed_c10d


def extend_pytorch() -> None:
    dist.DistBackendError.__getattr__ = _attribute_of_error  # type: ignore[attr-defined]
    if torch.__version__ < "2.15":
        _add_to_dumps()


def _attribute_of_error(failure: Exception, name: str) -> object:
    """PyTorch makes the exception, from the message alone."""
    found = _native.kind_and_ranks(str(failure)) if name in ("kind", "ranks") else None
    if found is None:
        raise AttributeError(f"{type(failure).__name__!r} object has no attribute {name!r}")
    vars(failure).update(kind=found[0], ranks=found[1])
    return vars(failure)[name]


def _add_to_dumps() -> None:
    as_pickle, as_json = _c10d._dump_fr_trace, _c10d._dump_fr_trace_json

    def dump(
        includeCollectives: bool | None = None, includeStackTraces: bool | None = None, onlyActive: bool | None = None
    ) -> bytes:
        theirs = pickle.loads(as_pickle(includeCollectives, includeStackTraces, onlyActive))
        return pickle.dumps(_merged(theirs, includeCollectives, onlyActive))

    def dump_json(includeCollectives: bool | None = None, onlyActive: bool | None = None) -> bytes:
        theirs = json.loads(as_json(includeCollectives, onlyActive))
        return json.dumps(_merged(theirs, includeCollectives, onlyActive)).encode()

    _c10d._dump_fr_trace, _c10d._dump_fr_trace_json = dump, dump_json


def _merged(trace: dict[str, Any], with_calls: bool | None, only_active: bool | None) -> dict[str, Any]:
    own = pickle.loads(_native.own_flight_dump())
    for part in ("pg_config", "pg_status"):
        trace[part] = {**(trace.get(part) or {}), **own[part]}
    if with_calls is not False:
        calls = [each for each in own["entries"] if not (only_active and each["retired"])]
        trace["entries"] = sorted([*trace.get("entries", []), *calls], key=lambda each: each["time_created_ns"])
    return trace

"""tutti as a torch.distributed backend: `init_process_group("tutti")` needs no import of this package."""

from _tutti_plugin import register as _register
from tutti._adapter import get_include as get_include
from tutti._adapter import load_adapter as _load_adapter

_load_adapter()

from tutti._averaging import ParameterAverager  # noqa: E402
from tutti._backend import group_from_store  # noqa: E402
from tutti._diagnostics import extend_pytorch as _extend_pytorch  # noqa: E402
from tutti._topology import host_group, island_group, summary  # noqa: E402

__all__ = ["ParameterAverager", "get_include", "group_from_store", "host_group", "island_group", "summary"]

_register()
_extend_pytorch()

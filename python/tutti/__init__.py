"""tutti as a torch.distributed backend: `init_process_group("tutti")` needs no import of this package."""

import torch

from tutti._built import TORCH_VERSION

# With any other release, loading the extension ends in a missing symbol or a crash.
if torch.__version__.partition("+")[0] != TORCH_VERSION:
    raise ImportError(
        f"tutti was built for PyTorch {TORCH_VERSION}, but this is {torch.__version__}. "
        "Install it again from its source, with: pip install --force-reinstall --no-deps --no-cache-dir"
    )

from _tutti_plugin import register as _register
from tutti._averaging import ParameterAverager
from tutti._topology import host_group, island_group, summary

__all__ = ["ParameterAverager", "host_group", "island_group", "summary"]

_register()

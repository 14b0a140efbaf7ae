"""Gives PyTorch the backend's name, and under TUTTI_REPLACE=gloo Gloo's too.

This runs inside every `import torch`, which it must neither slow nor break. So it stands outside the package, and
loads that only when a program makes a group.
"""

import functools
import os
import warnings
from typing import Any


def register() -> None:
    try:
        _register()
    except Exception as failure:
        warnings.warn(f"tutti could not be registered with PyTorch: {failure!r}", stacklevel=1)


@functools.cache
def _register() -> None:
    import torch.distributed as dist  # not at the top, or importing this module first would come back to it half made

    if not dist.is_available():
        return
    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])
    # Or PyTorch 2.15 and later record each call a second time, which takes longer than a small call.
    self_recording = vars(dist.distributed_c10d).get("_FR_SELF_RECORDING_BACKENDS", set())
    self_recording.add("tutti")
    replaced = os.environ.get("TUTTI_REPLACE", "")
    if replaced.strip().lower() == "gloo":
        from _tutti_plugin.gloo import replace_gloo

        replace_gloo()
        self_recording.add("gloo")
    elif replaced.strip():
        warnings.warn(f'tutti: TUTTI_REPLACE is "{replaced}", but must be gloo. Nothing is replaced.', stacklevel=1)


def _create(options: Any, backend_options: object) -> Any:
    from tutti._backend import create

    return create(options, backend_options)

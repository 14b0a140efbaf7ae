"""Gives PyTorch the backend's name.

This runs inside every `import torch`, which it must neither slow nor break. So it stands outside the package, and
loads that only when a program makes a group.
"""

from typing import Any


def register() -> None:
    import torch.distributed as dist  # not at the top, or importing this module first would come back to it half made

    if dist.is_available():
        dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])


def _create(options: Any, backend_options: object) -> Any:
    from tutti._backend import create

    return create(options, backend_options)

"""Tells one build of PyTorch from another. An adapter fits exactly one, since c10d's classes have no stable ABI."""

import runpy
from pathlib import Path


def name_of_build(torch_folder: Path) -> str:
    version = runpy.run_path(str(torch_folder / "version.py"))
    return f"{version['__version__']}-{version['git_version'][:12]}"


def include_folders(torch_folder: Path) -> list[Path]:
    """conda-forge keeps the headers in the environment's own folder, which its libraries link to."""
    roots = dict.fromkeys([torch_folder.resolve(), (torch_folder / "lib/libc10.so").resolve().parent.parent])
    return [root / each for root in roots for each in ("include", "include/torch/csrc/api/include")]

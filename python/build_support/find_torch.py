"""Finds the PyTorch to build against, for CMake and for the package's metadata.

A backend works with one release of PyTorch alone. pip hides the user's packages from a build, and would fetch the
newest, so this looks behind that isolation first, and asks for PyTorch only where there is none.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

OLDEST = (2, 11)
TOOLKIT = "cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]"
NO_TORCH = 3

# conda-forge keeps PyTorch's headers in the environment's own folder, which its libraries link to.
PROBE = f"""
import importlib.util, json, pathlib, sys
if not importlib.util.find_spec("torch"):
    sys.exit({NO_TORCH})
import torch
home = pathlib.Path(torch.__file__).parent
roots = dict.fromkeys([home.resolve(), (home / "lib/libc10.so").resolve().parent.parent])
print(json.dumps(dict(
    version=str(torch.__version__).partition("+")[0],
    cuda_version=torch.version.cuda or "",
    cxx11_abi=int(torch.compiled_with_cxx11_abi()),
    include_folders=";".join(str(root / "include") for root in roots),
    library_folders=str(home / "lib"),
)))
"""


@functools.cache
def find_torch() -> dict[str, Any] | None:
    """Describes the user's PyTorch, or else the build's own."""
    isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
    outside = {name: value for name, value in os.environ.items() if name not in isolation}
    for variables in (outside, os.environ):
        probe = subprocess.run([sys.executable, "-c", PROBE], env=variables, capture_output=True, text=True)
        if probe.returncode == NO_TORCH:
            continue
        if probe.returncode != 0:
            sys.exit(f"tutti: PyTorch is installed, but cannot be imported:\n{probe.stderr}")
        found: dict[str, Any] = json.loads(probe.stdout.splitlines()[-1])
        if tuple(map(int, found["version"].split(".")[:2])) < OLDEST:
            sys.exit(f"tutti: PyTorch is {found['version']} here, but must be {OLDEST[0]}.{OLDEST[1]} or later")
        return found
    return None


def require_torch() -> dict[str, Any]:
    return find_torch() or sys.exit("tutti: PyTorch is not installed. Install it first.")


def needs_nvcc(torch: Mapping[str, Any]) -> bool:
    """Whether to fetch NVIDIA's compiler, which comes as a wheel from CUDA 13 on."""
    major = torch["cuda_version"].partition(".")[0]
    chosen = os.environ.get("CUDAToolkit_ROOT")  # noqa: SIM112 (CMake's name)
    return int(major or 0) >= 13 and not chosen and not has_nvcc_for(major)


def has_nvcc_for(major: str) -> bool:
    """A runtime of another major version than PyTorch's may well not fit the driver."""
    nvcc = shutil.which("nvcc")
    return bool(
        nvcc and f"release {major}." in subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    )


def lay_out_toolkit(folder: Path) -> bool:
    """Makes `folder` a toolkit out of NVIDIA's wheels, which cannot hold the links that nvcc and CMake look for."""
    try:
        wheels = Path(str(metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia")))
    except metadata.PackageNotFoundError:
        return False
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(max(wheels.glob("cu[0-9]*")), folder)
    (folder / "lib64").symlink_to("lib")
    (folder / "lib/libcudart.so").symlink_to(max((folder / "lib").glob("libcudart.so.*")).name)
    return True


def write_for_cmake(build: Path) -> None:
    torch = require_torch()
    values = {f"torch_{name}": value for name, value in torch.items()}
    if needs_nvcc(torch) and lay_out_toolkit(build / "toolkit"):
        values["CUDAToolkit_ROOT"] = build / "toolkit"
    (build / "torch.cmake").write_text("".join(f"set({name} [==[{value}]==])\n" for name, value in values.items()))


class Metadata:
    """The hooks of a dynamic-metadata provider: a wheel depends on exactly the PyTorch that it was built with."""

    for_source = False

    def build_state(self, state: str) -> None:
        self.for_source = state == "sdist"

    def get_requires_for_dynamic_metadata(self, _settings: Mapping[str, Any]) -> list[str]:
        torch = find_torch()
        if torch is None:
            return [f"torch>={OLDEST[0]}.{OLDEST[1]}", TOOLKIT]
        return [f"{TOOLKIT}=={torch['cuda_version']}.*"] if needs_nvcc(torch) else []

    def dynamic_metadata(self, _settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, list[str]]:
        release = f">={OLDEST[0]}.{OLDEST[1]}" if self.for_source else f"=={require_torch()['version']}"
        # ParameterAverager uses PyTorch's object collectives. They need NumPy, which PyTorch does not ask for.
        return {"dependencies": [f"torch{release}", "numpy"]}

    def dynamic_wheel(self, _settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}


if __name__ == "__main__":
    write_for_cmake(Path(sys.argv[1]))

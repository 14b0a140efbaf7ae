"""Finds the builds of PyTorch to make adapters for, for CMake and for the package's metadata.

scripts/build-wheel names their folders in TORCH_FOLDERS. Otherwise it is the one that is installed. pip hides the
user's packages from a build, so this looks behind that isolation first, and asks for PyTorch only where there is none.
"""

import functools
import os
import runpy
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

OLDEST = (2, 11)
TOOLKIT = "cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]"
PROBE = "import importlib.util; found = importlib.util.find_spec('torch'); print(found.origin if found else '')"
BUILDS = runpy.run_path(str(Path(__file__).parents[1] / "_tutti_plugin/builds.py"))


@functools.cache
def find_torch() -> list[Path]:
    if named := os.environ.get("TORCH_FOLDERS"):
        return [Path(each) for each in named.split(os.pathsep)]
    isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
    outside = {name: value for name, value in os.environ.items() if name not in isolation}
    for variables in (outside, os.environ):
        if origin := subprocess.check_output([sys.executable, "-c", PROBE], env=variables, text=True).strip():
            version = version_of(Path(origin).parent)["__version__"]
            if tuple(map(int, version.split(".")[:2])) < OLDEST:
                sys.exit(f"tutti: PyTorch is {version} here, but must be {OLDEST[0]}.{OLDEST[1]} or later")
            return [Path(origin).parent]
    return []


def version_of(torch: Path) -> dict[str, Any]:
    return runpy.run_path(str(torch / "version.py"))


def cuda_version() -> str:
    """The oldest of those that the builds use, whose runtime fits all their drivers. Empty for builds without CUDA."""
    return min((version_of(each)["cuda"] or "" for each in find_torch()), default="")


def needs_nvcc() -> bool:
    """Whether to fetch NVIDIA's compiler, which comes as a wheel from CUDA 13 on."""
    major = cuda_version().partition(".")[0]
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
    folders = {BUILDS["name_of_build"](each): each for each in find_torch()}
    if not folders:
        sys.exit("tutti: PyTorch is not installed. Install it first.")
    values: dict[str, object] = {"torch_builds": ";".join(folders), "torch_has_cuda": int(bool(cuda_version()))}
    for name, folder in folders.items():
        values[f"torch_{name}_include_folders"] = ";".join(map(str, BUILDS["include_folders"](folder)))
        values[f"torch_{name}_library_folder"] = folder / "lib"
    if needs_nvcc() and lay_out_toolkit(build / "toolkit"):
        values["CUDAToolkit_ROOT"] = build / "toolkit"
    (build / "torch.cmake").write_text("".join(f"set({name} [==[{value}]==])\n" for name, value in values.items()))


class Metadata:
    """The hooks of a dynamic-metadata provider, which alone can add to what a build requires."""

    def get_requires_for_dynamic_metadata(self, _settings: Mapping[str, Any]) -> list[str]:
        if not find_torch():
            return [f"torch>={OLDEST[0]}.{OLDEST[1]}", TOOLKIT]
        return [f"{TOOLKIT}=={cuda_version()}.*"] if needs_nvcc() else []

    def dynamic_metadata(self, _settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, list[str]]:
        # ParameterAverager uses PyTorch's object collectives. They need NumPy, which PyTorch does not ask for.
        return {"dependencies": [f"torch>={OLDEST[0]}.{OLDEST[1]}", "numpy"]}


if __name__ == "__main__":
    write_for_cmake(Path(sys.argv[1]))

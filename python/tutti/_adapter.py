"""Loads tutti._native, the adapter between the runtime and the PyTorch that is running, or compiles it first."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

from _tutti_plugin.builds import include_folders, name_of_build

PACKAGE = Path(__file__).parent
TORCH = Path(torch.__file__).parent
FILE = f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
RUNTIME = PACKAGE / "lib/libtutti-runtime.so"
SHOWN_OF_ERRORS = 4000


def get_include() -> str:
    """The folder with tutti's C++ headers, for a compiler's -I."""
    return str(PACKAGE / "include")


def load_adapter() -> None:
    name = "tutti._native"
    if name not in sys.modules:
        shipped = PACKAGE / "adapters" / name_of_build(TORCH) / FILE
        spec = importlib.util.spec_from_file_location(name, shipped if shipped.exists() else compiled())
        assert spec is not None
        assert spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    vars(sys.modules["tutti"])["_native"] = sys.modules[name]


def compiled() -> Path:
    """One rank compiles, and the others wait for its lock, which the kernel frees if it dies."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "tutti/adapters" / f"{name_of_build(TORCH)}-{fingerprint()}"
    if (folder / FILE).exists():
        return folder / FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / FILE).exists():
                compile_into(folder)
    except OSError as failure:
        raise ImportError(
            f"tutti: cannot compile its adapter for PyTorch {torch.__version__} in {folder}: {failure}\n"
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return folder / FILE


def fingerprint() -> str:
    """Changes with each install of tutti or of PyTorch, whose version may stay the same when it is rebuilt."""
    files = [RUNTIME, TORCH / "lib/libtorch_cpu.so", TORCH / "lib/libtorch_python.so"]
    facts = [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def compile_into(folder: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    python_headers = Path(sysconfig.get_path("include"))
    problem = f"tutti: this package has no adapter for PyTorch {torch.__version__}, and"
    if not shutil.which(compiler[0]):
        raise ImportError(f"{problem} there is no `{compiler[0]}` to compile one. Install g++, or set CXX.")
    if not (python_headers / "Python.h").exists():
        raise ImportError(f"{problem} to compile one it needs Python's headers. On Debian, install python3-dev.")
    sys.stderr.write(f"tutti: compiling its adapter for PyTorch {torch.__version__}. This takes some minutes, once.\n")
    # Hosts may share the folder and not the lock, so the file gets its name only when it is whole.
    partial = folder / f"partial-{os.urandom(8).hex()}"
    command = [
        *compiler,
        *["-std=c++20", "-O2", "-DNDEBUG", "-DTUTTI_SEPARATE_COMPILATION", "-fvisibility=hidden", "-fPIC", "-shared"],
        *[f"-I{PACKAGE / 'src'}", f"-I{get_include()}"],
        *(f"-isystem{each}" for each in [*include_folders(TORCH), python_headers]),
        *["-o", str(partial), "-x", "c++", "-", "-x", "none", str(RUNTIME), "-Xlinker", f"-rpath={RUNTIME.parent}"],
        *[f"-L{TORCH / 'lib'}", "-Wl,--no-as-needed", "-ltorch_python"],
    ]
    source = "".join(f'#include "{each.name}"\n' for each in sorted(PACKAGE.glob("src/*.cpp")))
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    if done.returncode != 0:
        raise ImportError(f"{problem} compiling one failed:\n{done.stderr[:SHOWN_OF_ERRORS]}")
    partial.replace(folder / FILE)

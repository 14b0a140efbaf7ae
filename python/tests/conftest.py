import contextlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Ranks are forked, which saves each the import of torch, and which a thread pool would not survive.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

pytest.register_assert_rewrite("ranks")


def pytest_addoption(parser):
    parser.addoption("--backend", default="tutti", help="for PyTorch's own tests: gloo shows what they should give")
    parser.addoption("--doubles", help="the folder with the extension that is linked with doubles of CUDA and NCCL")


def pytest_configure(config):
    if folder := config.getoption("doubles"):
        import torch  # noqa: F401 (loads the libraries that the extension needs)

        spec = importlib.util.spec_from_file_location("tutti._native", next(Path(folder).glob("_native*.so")))
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def pytest_sessionstart():
    """Start-up tries every address of the machine, so where it can, the session gets a network with only loopback."""
    with contextlib.suppress(PermissionError, AttributeError):
        os.unshare(os.CLONE_NEWNET)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

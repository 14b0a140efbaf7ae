import contextlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Ranks are forked, which saves each the import of torch, and which a thread pool would not survive.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # nor would CUDA, which `is_available` otherwise starts
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

pytest.register_assert_rewrite("ranks")

# The tests use today's names for these, and older releases of PyTorch have only the earlier ones.
EARLIER_NAMES = {"all_gather_single": "all_gather_into_tensor", "reduce_scatter_single": "reduce_scatter_tensor"}


def pytest_addoption(parser):
    parser.addoption("--backend", default="tutti", help="for PyTorch's own tests: gloo shows what they should give")
    parser.addoption("--doubles", help="the folder with the extension that is linked with doubles of CUDA and NCCL")
    parser.addoption("--require-gpu", action="store_true", help="without a GPU, let its tests fail and not be skipped")


@pytest.fixture
def islands(tmp_path):
    """GPUs 0 and 2 are joined by NVLink."""
    path = tmp_path / "matrix"
    path.write_text("\tGPU0\tGPU1\tGPU2\nGPU0\tX\tPHB\tNV4\nGPU1\tPHB\tX\tPHB\nGPU2\tNV4\tPHB\tX\n")
    return {"TUTTI_TOPOLOGY": str(path)}


@pytest.fixture
def needs_gpu(request):
    from gpus import count_gpus

    if not request.config.getoption("require_gpu") and count_gpus() == 0:
        pytest.skip("there is no GPU, and --doubles was not given")


def pytest_configure(config):
    import torch.distributed as dist  # also loads the libraries that the extension needs

    for name, earlier in EARLIER_NAMES.items():
        if not hasattr(dist, name):
            setattr(dist, name, getattr(dist, earlier))
    if folder := config.getoption("doubles"):
        spec = importlib.util.spec_from_file_location("tutti._native", next(Path(folder).glob("_native*.so")))
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def pytest_sessionstart():
    """Start-up tries every address of the machine, so where it can, the session gets a network with only loopback."""
    with contextlib.suppress(PermissionError, AttributeError):
        os.unshare(os.CLONE_NEWNET)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

"""What the package holds, and its adapter for a PyTorch that it has not met."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch

import tutti
from ranks import run

PACKAGE = Path(tutti.__file__).parent
ONE_RANK = """
import torch.distributed as dist
print("imported")
dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
print("ran")
"""
LOOKS_AT_ITSELF = """
import os, torch, torch.distributed as dist
dist.init_process_group("tutti")
dist.all_reduce(torch.ones(77))
if dist.get_rank() == 0:
    os.system("tutti status")
dist.barrier()
"""


@pytest.fixture
def without_adapters(tmp_path):
    """The variables for a copy of the package that has none."""
    shutil.copytree(PACKAGE, tmp_path / "a b/tutti", ignore=shutil.ignore_patterns("adapters"))
    for libraries in PACKAGE.parent.glob("tutti_collectives.libs"):
        (tmp_path / "a b" / libraries.name).symlink_to(libraries)
    return {"PYTHONPATH": str(tmp_path / "a b"), "XDG_CACHE_HOME": str(tmp_path / "cache")}


@pytest.mark.timeout(900)
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no compiler")
def test_ranks_that_start_together_compile_one_adapter(without_adapters):
    start = f"python -c {shlex.quote(ONE_RANK)}"
    output = run(f"{start} & {start} & {start} & wait", 800, **without_adapters).stdout
    assert (output.count("compiling its adapter"), output.count("ran")) == (1, 3), output
    assert "ran" in run(start, **without_adapters, CXX="false").stdout


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"CXX": "no-such-compiler"}, "there is no `no-such-compiler` to compile one"),
        ({"CXX": "sh -c 'echo out of memory >&2; false'"}, "compiling one failed:\nout of memory"),
        ({"XDG_CACHE_HOME": "/dev/null"}, "Set XDG_CACHE_HOME"),
    ],
)
def test_an_adapter_that_cannot_be_compiled_says_why(without_adapters, variables, cause):
    output = run(f"python -c {shlex.quote(ONE_RANK)}", **{**without_adapters, **variables}).stdout
    assert "imported\n" in output
    assert cause in output
    assert f"adapter for PyTorch {torch.__version__}" in output


def test_importing_torch_names_the_backend_and_loads_none_of_it():
    """So a package that cannot be loaded breaks only the programs that ask for it."""
    program = "import sys; sys.modules['tutti'] = None" + ONE_RANK
    output = run(f"python -c {shlex.quote(program)}").stdout
    assert "imported\n" in output
    assert "ModuleNotFoundError: No module named 'tutti._backend'" in output


def test_a_plug_in_that_is_broken_only_warns():
    program = "import sys; sys.modules['_tutti_plugin.gloo'] = None; import torch; print('imported')"
    output = run(f"python -c {shlex.quote(program)}", TUTTI_REPLACE="gloo").stdout
    assert "tutti could not be registered with PyTorch" in output
    assert "imported\n" in output


def test_it_has_the_headers():
    assert "tutti/api/init.hpp" in Path(tutti.get_include(), "tutti/tutti.hpp").read_text()


def test_the_command_runs_a_job_or_says_where_to_get_it():
    done = run("tutti run -n 2 sh -c 'echo rank $RANK of $WORLD_SIZE'")
    if (PACKAGE / "lib/tutti").exists():
        assert "rank 1 of 2" in done.stdout
        assert run("tutti run -n 2 tutti doctor").returncode == 0
        shown = run(f"tutti run -n 2 python -c {shlex.quote(LOOKS_AT_ITSELF)}").stdout
        assert "# 2 ranks on 1 host" in shown
        assert "all_reduce(sum) of 77 x float32" in shown
    else:
        assert "Install the wheel" in done.stdout

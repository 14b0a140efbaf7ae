"""C++ programs that train with libtorch. They need a compiler, so pytest takes this file only when it is named."""

import os
import re
import shlex
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from _tutti_plugin.builds import include_folders
from ranks import ROOT, run

SOURCES = {
    "example": "examples/libtorch_training.cpp",
    "cases": "python/tests/libtorch_cases.cpp",
    "runtime": "include/tutti/impl/implementation.cpp",
}

pytestmark = pytest.mark.timeout(900)


def output_of(command, **variables):
    done = run(shlex.join(map(str, command)), 600, **variables)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def programs():
    libtorch = Path(torch.__file__).parent
    libraries = (libtorch / "lib/libc10.so").resolve().parent
    folder = Path("build-python", f"libtorch-{torch.__version__}")
    (ROOT / folder).mkdir(parents=True, exist_ok=True)
    compiler = [*os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", "").split(), os.environ.get("CXX", "c++")]
    flags = ["-std=c++20", "-Iinclude", "-Itests", "-DTUTTI_SEPARATE_COMPILATION"]
    flags += ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
    flags += [f"-isystem{each}" for each in include_folders(libtorch)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        commands = [[*compiler, *flags, "-c", source, "-o", folder / f"{name}.o"] for name, source in SOURCES.items()]
        list(pool.map(output_of, commands))
    for name in ["example", "cases"]:
        linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltorch_cpu", "-lc10", "-pthread"]
        output_of([*compiler, folder / f"{name}.o", folder / "runtime.o", *linking, "-o", folder / name])
    return folder


def on_three_ranks(program):
    launch = ["torchrun", "--no-python", "--nproc-per-node", 3, program]
    return output_of(launch, PET_STANDALONE="1", PET_LOCAL_ADDR="127.0.0.1", TUTTI_TIMEOUT="60")


def test_the_example_trains_as_one_process_does(programs):
    assert "3 ranks reached a loss of 0.0" in on_three_ranks(programs / "example")


def test_the_averagers_take_libtorchs_tensors(programs):
    assert on_three_ranks(programs / "cases").count("all cases passed") == 3


def test_the_manuals_loop_is_the_examples():
    (block,) = re.findall(r"^```cpp libtorch\n(.*?)^```$", (ROOT / "docs/training.md").read_text(), re.M | re.S)
    assert textwrap.indent(block, "    ") in (ROOT / SOURCES["example"]).read_text()

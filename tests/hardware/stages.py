"""What runs on a GPU, the most telling first. The stages fit in three runs."""

import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import summaries
from case import NO_GPU, REPORT, Case
from layout import Layout
from machine import Machine
from pack import ROOT

TESTS = "tutti-tests-on-gpu"
OVER_NCCL = "NCCL between all GPUs"
THROUGH_HOST = "host memory between all GPUs"
COLD = 60  # seconds of idle_timeout for a case that is the first to read a large library from the disk


@dataclass(frozen=True)
class Batch:
    seconds: int  # that it can count on
    cases: Callable[[Machine], Sequence[Case]]
    is_timed: bool = False  # its cases then run one at a time


@dataclass(frozen=True)
class Stage:
    name: str
    about: str
    batches: Sequence[Batch]

    @property
    def seconds(self) -> int:
        return sum(batch.seconds for batch in self.batches)


def cpp_test(name: str) -> Case:
    """The test itself throws if its data takes another path than it is meant to."""
    return Case(
        name,
        [TESTS, re.sub(r"[\\,\[\]*]", r"\\\g<0>", name)],
        r"^path: (?s:.*)^(All tests passed|test cases: 1 \| 1 passed)",
    )


def cpp_tests(tags: str, machine: Machine) -> list[Case]:
    def ask(*arguments: str) -> str:
        return subprocess.run(
            [TESTS, *arguments], env=machine.variables, stdout=subprocess.PIPE, text=True, timeout=30
        ).stdout

    of_catch_2 = "--list-test-names-only"
    names = ask(tags, *([of_catch_2] if of_catch_2 in ask("--help") else ["--list-tests", "-v", "quiet"])).splitlines()
    if not names:
        raise LookupError(f"{TESTS} lists no test with {tags}")
    return [cpp_test(name) for name in names]


def with_pytorch(machine: Machine, case: Case) -> Case:
    return case if machine.backend_tag else replace(case, skip_reason="PyTorch is not installed")


def python_tests(file: str, machine: Machine) -> list[Case]:
    """A case for each function. These tests make a fallback to host memory an error, and time out after 30 s."""
    path = ROOT / "python/tests" / file
    pytest = [
        str(machine.python),
        "-m",
        "pytest",
        "--require-gpu",
        "-vs",
        "-rs",
        "--tb=short",
        "--disable-warnings",
        "-p",
        "no:cacheprovider",
    ]
    return [
        with_pytorch(
            machine, Case(f"PyTorch: {name.replace('_', ' ')}", [*pytest, f"{path}::test_{name}"], r"\d+ passed", 40)
        )
        for name in re.findall(r"^def test_(\w+)", path.read_text(), re.MULTILINE)
    ]


def kernel_benchmarks(_machine: Machine) -> list[Case]:
    command = ["tutti-bench-gpu", "--benchmark_filter=-over_peers", f"--benchmark_out={REPORT}"]
    return [Case("the kernels beside a device copy", command, "of_copy", figures=summaries.kernels)]


def example(machine: Machine, ranks: int, path: str) -> Case:
    command = machine.job(ranks, "tutti-gpu-gradients", nccl="off" if path == THROUGH_HOST else "all")
    shows = rf"^ranks: {ranks} \({path}\)\nthe loss went .* agree$"
    return Case(
        f"the C++ example, ranks: {ranks}", command, shows, COLD, figures=partial(summaries.lines_matching, "the loss")
    )


def libraries(machine: Machine) -> list[Case]:
    """The backend is built here only if the pack's is for another PyTorch."""
    python, tag = str(machine.python), machine.backend_tag
    version = (
        "import ctypes as c; v = c.c_int(); c.CDLL('libnccl.so.2').ncclGetVersion(c.byref(v)); print('NCCL', v.value)"
    )
    loads = [python, "-c", "import tutti; print(tutti.__file__, tutti._native.has_device_path)"]
    backend = Case(
        "the backend loads", loads, rf"/python/{re.escape(tag)}/tutti/__init__.py True$", COLD, without_gpu=""
    )
    if tag and not machine.pack.backend(tag).exists():
        build = machine.pack.backend_command(machine.python)
        backend = Case(f"the backend builds for {tag}", build, "^Successfully installed", 300, without_gpu="")
    shown = partial(summaries.lines_matching, "NCCL")
    return [
        example(machine, 2, OVER_NCCL),
        Case("NCCL loads", [python, "-c", version], r"^NCCL \d{5}", COLD, figures=shown, without_gpu=""),
        with_pytorch(machine, backend),
    ]


def training(machine: Machine) -> list[Case]:
    losses = partial(summaries.lines_matching, "loss of")
    return [
        *(
            replace(case, idle_timeout=COLD, figures=losses)
            for case in python_tests("test_training_on_gpus.py", machine)
        ),
        *(example(machine, *how) for how in [(1, "one GPU"), (4, OVER_NCCL), (2, THROUGH_HOST)]),
        *cpp_tests("[gpu][training]", machine),
    ]


def collectives(machine: Machine) -> list[Case]:
    return [
        Case("the doctor", machine.job(2, "tutti", "doctor", "--gpu"), r"^NCCL between the GPUs +ok", COLD),
        *cpp_tests("[gpu]~[kernels]~[training]~[failure]~[peer]", machine),
    ]


def peer_timings(machine: Machine) -> list[Case]:
    command = ["tutti-bench-gpu", "--benchmark_filter=over_peers", f"--benchmark_out={REPORT}"]
    cases = [Case("a call with all ranks on one card, and no link", command, "over_peers", figures=summaries.calls)]
    for algorithm in ("one_step", "two_step"):
        flags = ["--algorithm", algorithm, "-b", "8", "-e", "32M", "-f", "4", "-J", REPORT]
        race = machine.job(min(max(machine.cards, 2), 8), "tutti", "bench", "--device", "cuda", *flags)
        case = Case(f"{algorithm} beside NCCL", race, "^# The data took: .*peer memory", COLD, figures=summaries.race)
        cases.append(replace(case, skip_reason="it takes 2 GPUs") if machine.cards == 1 else case)
    return cases


def overhead(machine: Machine) -> list[Case]:
    bench = machine.job(2, "tutti", "bench", "--device", "cuda", "-b", "8", "-e", "8M", "-f", "32", "-J", REPORT)
    by_default = Case(
        "an all-reduce from C++", bench, f"^# in GPU memory: {OVER_NCCL}", COLD, figures=summaries.host_time
    )
    calls = machine.job(2, str(machine.python), str(ROOT / "bench/pytorch_calls.py"), "cuda")
    table = partial(summaries.lines_matching, r"\| ")
    sweep = ["-d", "bfloat16", "-b", "8", "-e", "8M", "-f", "1024", "--passes", "3", "--table", REPORT]
    tune = machine.job(2, "tutti", "bench", "--tune", "--device", "cuda", *sweep)
    tuned = partial(summaries.lines_matching, "all_reduce")
    return [
        by_default,
        Case("tuning beside NCCL's own collective", tune, "^# Saved", COLD, figures=tuned),
        with_pytorch(machine, Case("an all-reduce from PyTorch", calls, f"^{OVER_NCCL}", COLD, figures=table)),
    ]


def host(machine: Machine) -> list[Case]:
    mpirun = machine.pack.program("mpirun") if machine.pack.program("mpirun").exists() else None
    peers = ["MPI", "Gloo"] if mpirun else ["Gloo"]
    flags = [f"--benchmark_filter=^all_reduce/[0-9]+/(tutti|{'|'.join(peers)})/", f"--benchmark_out={REPORT}"]
    flags += ["--benchmark_repetitions=3", "--seconds", "0.05"]
    cases = [
        Case(
            str(layout),
            [*layout.launcher(machine.pack.program("tutti"), mpirun), "tutti-bench-collectives", *flags],
            rf"^tutti: {layout.ranks} ranks on 1 host, .*; transport shm\b",
            COLD,
            machine.pack.open_mpi_variables(),
            partial(summaries.all_reduce, layout, peers),
            without_gpu="",
        )
        for layout in (Layout(ranks) for ranks in (4, 8, 16))
    ]
    return cases if mpirun else [*cases, Case("beside MPI", [], "", skip_reason="the pack has no Open MPI 4")]


def sanitizer(machine: Machine) -> list[Case]:
    skip_reason = "" if machine.has("compute-sanitizer") else "compute-sanitizer is not installed"

    # With no driver, the tool's own first call of it ends the program.
    without_gpu = NO_GPU if machine.cards else "terminated before first instrumented API call"

    def under(tool: str, test: Case) -> Case:
        # Tests provoke errors of CUDA's calls on purpose.
        start = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        return replace(
            test,
            name=f"{tool}: {test.name}",
            command=[*start, *test.command],
            idle_timeout=COLD,
            variables={"TEST_NO_FORK": "1"},
            skip_reason=skip_reason,
            without_gpu=without_gpu,
        )

    # It passes if the tool reports the write, however the test then ends.
    fault = under("memcheck", cpp_test("a kernel that is told to write past its buffer"))
    caught = replace(
        fault, command=["sh", "-c", '"$@" || true', "sh", *fault.command], must_print="Invalid __global__ write"
    )
    tests = cpp_tests("[kernels]", machine)
    return [caught, *(under(tool, test) for tool in ("memcheck", "racecheck", "synccheck") for test in tests)]


STAGES = [
    Stage(
        "kernels",
        "the kernels against the CPU's bits, then their benchmarks",
        [Batch(40, partial(cpp_tests, "[kernels]~[peer]")), Batch(35, kernel_benchmarks, is_timed=True)],
    ),
    Stage(
        "training",
        "the C++ example and averagers, and DDP, FSDP2 and ZeRO to the loss of PyTorch's own backend",
        [Batch(30, libraries), Batch(90, training)],
    ),
    Stage(
        "collectives",
        "every call, then death, mismatch and shrink against real NCCL, then the same through PyTorch",
        [
            Batch(110, collectives),
            Batch(100, partial(cpp_tests, "[gpu][failure]~[peer]")),
            Batch(110, partial(python_tests, "test_device_path.py")),
        ],
    ),
    Stage(
        "peer",
        "the kernel over peer memory: bits, abort and graphs, its time, and then through a communicator",
        [
            Batch(70, partial(cpp_tests, "[peer][kernels]")),
            Batch(70, peer_timings, is_timed=True),
            Batch(260, partial(cpp_tests, "[peer]~[kernels]")),
        ],
    ),
    Stage("overhead", "host time for a call, beside a plain blocking NCCL", [Batch(110, overhead, is_timed=True)]),
    Stage("host", "the host all-reduce on 4, 8 and 16 ranks, beside Gloo and MPI", [Batch(220, host, is_timed=True)]),
    Stage("sanitizer", "the kernels' tests under compute-sanitizer", [Batch(295, sanitizer)]),
]

"""scripts/test-gpu's verdicts and time limits: on small scripts, and on build/'s programs over the doubles."""

import json
import subprocess
import time
from dataclasses import replace

import pytest

import stages
import summaries
from case import Case, Verdict, run_case
from layout import Layout
from machine import Machine
from pack import PROGRAMS, ROOT, CannotPack, Pack
from results import Results
from schedule import run_stages
from stages import STAGES, Batch, Stage

ON_DOUBLES = {"tutti": "tutti-on-doubles", "tutti-tests-on-gpu": "tutti-tests"}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    pack = Pack(tmp_path_factory.mktemp("pack"))
    pack.origin.write_text("test")
    (pack.folder / "bin").mkdir()
    for name in PROGRAMS:
        pack.program(name).symlink_to(ROOT / "build/bin" / ON_DOUBLES.get(name, name))
    return Machine(Pack.open(pack.folder))


def script(text, name="a script", **more):
    return Case(name, ["sh", "-c", text], "^done", **more)


def outcome_of(case, machine, **variables):
    return run_case(case, machine.prefix, machine.variables | variables, lambda: False)


def named(words, cases):
    (found,) = (case for case in cases if words in case.name)
    return found


@pytest.mark.parametrize(
    ("text", "verdict", "note"),
    [
        ("echo path: NCCL between all GPUs; echo done", Verdict.PASSED, "NCCL between all GPUs"),
        ("echo Each rank has one GPU; echo done", Verdict.PASSED, ""),
        ("echo done; exit 4", Verdict.FAILED, "status 4"),
        ("echo something else", Verdict.FAILED, "it did not print: ^done"),
        ("echo skipped: it takes 2 GPUs; echo done", Verdict.NOT_RUN, "it takes 2 GPUs"),
        ("echo 'SKIPPED [1] a/b.py:7: it takes two GPUs'; echo done", Verdict.NOT_RUN, "it takes two GPUs"),
        ("echo skipped: it takes 2 GPUs; exit 77", Verdict.NOT_RUN, "it takes 2 GPUs"),
        ("echo done; exit 77", Verdict.FAILED, "status 77"),
        ("echo skipped: it takes 2 GPUs; exit 1", Verdict.FAILED, "status 1"),
        ("echo there is no GPU to use: CUDA; echo sees none; echo done", Verdict.NOT_RUN, "there is no GPU"),
        ("echo there is no GPU to use: CUDA says initialization error; exit 1", Verdict.FAILED, "status 1"),
        (
            "echo NCCL cannot be used between all the GPUs; echo done",
            Verdict.FAILED,
            "its data took host memory in place of NCCL",
        ),
        (
            "echo 'NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0' >$NCCL_DEBUG_FILE; echo done",
            Verdict.PASSED,
            "NCCL by NET/Socket",
        ),
    ],
)
def test_a_case_passes_only_if_it_ran_and_shows_what_it_is_for(machine, text, verdict, note):
    outcome = outcome_of(script(text), machine)
    assert (outcome.verdict, outcome.note) == (verdict, note)


def test_a_case_that_hangs_is_ended_with_ranks_in_other_sessions(machine):
    outcome = outcome_of(script("setsid sleep 100 & echo $!; sleep 100", idle_timeout=1), machine)
    assert (outcome.verdict, outcome.note) == (Verdict.FAILED, "it hung, with no output for 1 s")
    limit = time.monotonic() + 20
    while subprocess.run(["grep", "-qs", "sleep", f"/proc/{int(outcome.output)}/cmdline"]).returncode == 0:
        assert time.monotonic() < limit


def test_a_case_that_keeps_printing_outlasts_its_patience(machine):
    slow = script("for i in $(seq 30); do echo $i; sleep 0.1; done; echo done", idle_timeout=2)
    assert outcome_of(slow, machine).verdict is Verdict.PASSED


def test_no_stage_takes_the_time_of_the_next_and_results_are_written_as_they_come(machine, tmp_path):
    endless = script("while echo busy; do sleep 0.1; done", "endless")
    reader = script(f"grep 'not run.*endless' {tmp_path}/summary.txt && echo done", "reader")
    first = Stage("first", "", [Batch(1, lambda _: [endless, script("echo done", "queued")], is_timed=True)])
    second, third = (Stage(name, "", [Batch(20, lambda _: [reader])]) for name in ("second", "third"))
    results = Results(tmp_path, "heading")
    assert run_stages([first, second, third], machine, results, 22) == [third, first]
    assert results.conclude() == 3
    lines = [line for line in (tmp_path / "summary.txt").read_text().splitlines() if " s  " in line]
    assert [(line[:7].strip(), line.partition(" s  ")[2]) for line in lines] == [
        ("not run", "endless [the stage's time was over]"),
        ("not run", "queued [the stage's time was over]"),
        ("passed", "reader"),
    ]


def test_a_case_that_is_cut_off_after_a_part_of_it_failed_has_failed(machine, tmp_path):
    case = script(f"echo test_one FAILED; touch {tmp_path}/late; sleep 100")
    assert run_case(case, machine.prefix, machine.variables, (tmp_path / "late").exists).verdict is Verdict.FAILED


def test_three_runs_hold_every_stage():
    from command import SECONDS_WHEN_BORROWED

    assert SECONDS_WHEN_BORROWED < 9 * 60
    for run in (STAGES[:3], STAGES[3:5], STAGES[5:]):
        assert sum(stage.seconds for stage in run) < SECONDS_WHEN_BORROWED


def test_each_test_for_gpus_is_in_one_stage(machine):
    names = [case.name for stage in STAGES[:4] for batch in stage.batches for case in batch.cases(machine)]
    tagged = [case.name for case in stages.cpp_tests("[gpu]", machine)]
    assert "the survivors on GPUs shrink to a group that works" in tagged
    assert [names.count(name) for name in tagged] == [1] * len(tagged)


@pytest.mark.parametrize(
    ("words", "paths"),
    [
        ("only enqueues, even through", "NCCL between all GPUs; host memory between all GPUs"),
        ("bucket takes no tensors", "one GPU"),
    ],
)
def test_a_cpp_test_says_which_path_carried_its_data(machine, words, paths):
    outcome = outcome_of(named(words, stages.cpp_tests("[gpu]", machine)), machine)
    assert (outcome.verdict, outcome.note) == (Verdict.PASSED, paths)


def test_a_cpp_test_that_lacks_a_gpu_has_not_run(machine):
    case = named("memory on another GPU", stages.cpp_tests("[gpu]", machine))
    outcome = outcome_of(case, machine, GPU_DOUBLE_DEVICES="1")
    assert (outcome.verdict, outcome.note) == (Verdict.NOT_RUN, "it takes 2 GPUs")


def test_what_is_meant_for_nccl_fails_without_it(machine):
    for case in [named("per-thread stream", stages.collectives(machine)), named("from C++", stages.overhead(machine))]:
        assert outcome_of(case, machine, GPU_DOUBLE_NCCL="missing").verdict is Verdict.FAILED


def test_the_doctor_passes_over_nccl(machine):
    assert outcome_of(named("doctor", stages.collectives(machine)), machine).verdict is Verdict.PASSED


def test_the_fault_that_memcheck_must_catch_is_one(machine):
    planted = stages.sanitizer(machine)[0]
    alone = replace(planted, command=planted.command[planted.command.index(stages.TESTS) :], skip_reason="")
    assert "outside the 64 bytes on GPU" in outcome_of(alone, machine).output


def test_host_time_stands_beside_plain_nccls(machine):
    case = named("from C++", stages.overhead(machine))
    outcome = outcome_of(replace(case, command=[*case.command, "-n", "1", "-w", "0"]), machine)
    assert (outcome.verdict, outcome.note) == (Verdict.PASSED, "NCCL between all GPUs")
    sizes = [line.split()[1] for line in outcome.figures.splitlines()[2:]]
    assert sizes == ["8", "256", "8K", "256K", "8M"]


@pytest.mark.parametrize(("link", "verdict"), [("NV4", Verdict.PASSED), ("SYS", Verdict.FAILED)])
def test_the_race_against_nccl_passes_only_through_peer_memory(machine, tmp_path, link, verdict):
    (tmp_path / "matrix").write_text(f" GPU0 GPU1\nGPU0 X {link}\nGPU1 {link} X\n")
    case = named("two_step", stages.peer_timings(machine))
    short = replace(case, command=[*case.command, "-n", "1", "-w", "0"], skip_reason="")
    short.command[short.command.index("32M")] = "32"
    outcome = outcome_of(short, machine, TUTTI_TOPOLOGY=str(tmp_path / "matrix"))
    assert outcome.verdict is verdict
    assert [line.split()[1] for line in outcome.figures.splitlines()[2:]] == (["8", "32"] if link == "NV4" else [])


def test_each_kernel_is_held_to_its_aim():
    cases = [
        {"name": "pack<float>/iterations:5/manual_time", "GB/s": 2700, "of_copy": 0.9},
        {"name": "reduce/int8_sum/sources:8/iterations:5", "GB/s": 2400, "of_copy": 0.8, "speed_up": 2.5},
        {"name": "average<float16>/tensors:8/iterations:5", "GB/s": 2850, "of_copy": 0.95, "speed_up": 1.9},
    ]
    assert summaries.kernels("", json.dumps({"benchmarks": cases})).splitlines()[2:] == [
        "| pack<float> | 2700 | 90% |  | met |",
        "| reduce/int8_sum/sources:8 | 2400 | 80% | 2.50 | missed |",
        "| average<float16>/tensors:8 | 2850 | 95% | 1.90 | missed |",
    ]


def test_a_benchmark_that_lacks_a_peer_is_not_whole():
    alone = {"benchmarks": [{"name": "all_reduce/8/tutti", "run_type": "iteration", "real_time": 1, "label": ""}]}
    with pytest.raises(ValueError, match="Gloo was not timed"):
        summaries.all_reduce(Layout(4), ["Gloo"], "", json.dumps(alone))


def test_a_folder_that_is_no_pack_is_neither_run_nor_written_over(tmp_path):
    (tmp_path / "bin").mkdir()
    with pytest.raises(CannotPack, match="Make the folder with --pack"):
        Pack.open(tmp_path)
    with pytest.raises(CannotPack, match="holds something other than a pack"):
        Pack.build(tmp_path)
    assert (tmp_path / "bin").exists()

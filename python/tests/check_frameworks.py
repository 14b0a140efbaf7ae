"""Programs that are written for Gloo, under TUTTI_REPLACE. scripts/test-frameworks installs their packages."""

import json
import re

import pytest

from ranks import run

PROGRAMS = "python/tests/frameworks"


def reports_of(command, **variables):
    done = run(f"scripts/cluster 1 -- on h0 {command}", 280, DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1", **variables)
    assert done.returncode == 0, done.stdout
    return [json.loads(line) for line in re.findall(r"^report (.*)", done.stdout, re.MULTILINE)]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("program", "argument"),
    [
        ("trainer", ""),
        ("accelerate", ""),
        ("deepspeed", ""),
        ("parallel_transformers", "tp_size"),
        ("parallel_transformers", "pp_size"),
    ],
)
def test_an_unchanged_program_gives_gloos_results(tmp_path, program, argument):
    results = {}
    for backend, replaced in [("gloo", ""), ("tutti", "gloo")]:
        launch = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
        reports = reports_of(
            f"{launch} {PROGRAMS}/with_{program}.py {tmp_path}/{backend} {argument}", TUTTI_REPLACE=replaced
        )
        assert [each["backends"] for each in reports] == [[backend]] * 2
        results[backend] = [
            value for each in sorted(reports, key=lambda each: each["rank"]) for value in each["results"]
        ]
    assert results["tutti"] == pytest.approx(results["gloo"], rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("group", "replaced"), [("tutti.torchft.ProcessGroupTutti", ""), ("torchft.ProcessGroupGloo", "gloo")]
)
def test_under_torchft_a_replica_is_killed_and_a_new_one_heals(group, replaced):
    reports = reports_of(f"python {PROGRAMS}/with_torchft.py {group}", TUTTI_REPLACE=replaced)
    by_number = {each["replica"]: each for each in reports}
    assert set(by_number) == {0, 1, 3}
    assert len({(each["backend"], each["weights"]) for each in reports}) == 1
    assert by_number[0]["backend"] == "tutti"
    assert by_number[0]["sizes"][-3:] == [3, 2, 3]

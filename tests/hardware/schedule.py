"""Shares a run's time among its stages, so that none can take what the later ones need."""

import itertools
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from case import Case, Outcome, Verdict, run_case
from layout import CORES
from machine import Machine
from results import Results
from stages import Batch, Stage

CORES_FOR_A_CASE = 4


def run_stages(stages: Sequence[Stage], machine: Machine, results: Results, seconds: float) -> Sequence[Stage]:
    """Returns those for which there was no time. A batch has its own seconds, and all that nothing later needs."""
    end = time.monotonic() + seconds
    while count := sum(total <= end - time.monotonic() for total in itertools.accumulate(s.seconds for s in stages)):
        fitting, stages = stages[:count], stages[count:]
        reserved = sum(stage.seconds for stage in fitting)
        for stage in fitting:
            results.say(f"\n== {stage.name}: {stage.about}")
            for batch in stage.batches:
                reserved -= batch.seconds
                _run_batch(batch, machine, results, end - reserved)
    return stages


def _run_batch(batch: Batch, machine: Machine, results: Results, end: float) -> None:
    interrupted = threading.Event()

    def run(case: Case) -> None:
        outcome = run_case(
            case, machine.prefix, machine.variables, lambda: interrupted.is_set() or time.monotonic() > end
        )
        results.add(case, outcome)

    try:
        cases = batch.cases(machine)
    except (OSError, subprocess.SubprocessError, LookupError) as failure:
        return results.add(Case("listing the cases", [], ""), Outcome(Verdict.FAILED, str(failure)))
    with ThreadPoolExecutor(1 if batch.is_timed else max(CORES // CORES_FOR_A_CASE, 1)) as lanes:
        try:
            list(lanes.map(run, cases))
        finally:
            interrupted.set()
    return None

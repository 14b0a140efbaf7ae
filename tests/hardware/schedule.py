"""Shares a run's time among its stages, so that none can take what the later ones need."""

import itertools
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from case import CUT_OFF, Case, Outcome, Verdict, run_case
from layout import CORES
from machine import Machine
from results import Results
from stages import Batch, Stage

CORES_FOR_A_CASE = 4


def run_stages(stages: Sequence[Stage], machine: Machine, results: Results, seconds: float) -> Sequence[Stage]:
    """Returns those for which time was short. A batch has its own seconds, and all that nothing later needs."""
    end = time.monotonic() + seconds
    cut_short: list[Stage] = []
    while count := sum(total <= end - time.monotonic() for total in itertools.accumulate(s.seconds for s in stages)):
        fitting, stages = stages[:count], stages[count:]
        reserved = sum(stage.seconds for stage in fitting)
        for stage in fitting:
            results.say(f"\n== {stage.name}: {stage.about}")
            for batch in stage.batches:
                reserved -= batch.seconds
                if not _run_batch(batch, machine, results, end - reserved) and stage not in cut_short:
                    cut_short.append(stage)
    return [*stages, *cut_short]


def _run_batch(batch: Batch, machine: Machine, results: Results, end: float) -> bool:
    """Returns whether every case had its time."""
    interrupted = threading.Event()

    def is_late() -> bool:
        return interrupted.is_set() or time.monotonic() > end

    def run(case: Case) -> Outcome:
        outcome = run_case(case, machine.prefix, machine.variables, is_late)
        results.add(case, outcome)
        return outcome

    try:
        cases = batch.cases(machine)
    except (OSError, subprocess.SubprocessError, LookupError) as failure:
        results.add(Case("listing the cases", [], ""), Outcome(Verdict.FAILED, str(failure)))
        return True
    with ThreadPoolExecutor(1 if batch.is_timed else max(CORES // CORES_FOR_A_CASE, 1)) as lanes:
        try:
            outcomes = list(lanes.map(run, cases))
        finally:
            interrupted.set()
    return not any(CUT_OFF in each.note for each in outcomes)

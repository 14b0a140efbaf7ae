"""Three files that grow as results come, so that a run which is cut off loses none."""

import json
import shlex
import threading
import time
from collections import Counter
from pathlib import Path

from case import Case, Outcome, Verdict

KEPT_OF_EACH_END = 20_000  # characters of a case's output
SHOWN_OF_A_FAILURE = 12  # lines


class Results:
    """Any thread may use it."""

    def __init__(self, folder: Path, heading: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._started = time.monotonic()
        self._lock = threading.RLock()
        self._counts: Counter[Verdict] = Counter()
        self._failures: list[str] = []
        self.say(heading)

    def say(self, text: str) -> None:
        with self._lock:
            self._append("summary.txt", text)
            print(text, flush=True)

    def add(self, case: Case, outcome: Outcome) -> None:
        line = f"{outcome.verdict.value:8}{outcome.seconds:4.0f} s  {case.name}"
        line += f" [{outcome.note}]" if outcome.note else ""
        output = outcome.output
        if len(output) > 2 * KEPT_OF_EACH_END:
            output = f"{output[:KEPT_OF_EACH_END]}\n[...]\n{output[-KEPT_OF_EACH_END:]}"
        with self._lock:
            self._counts[outcome.verdict] += 1
            self._append("log.txt", f"== {line}\n$ {shlex.join(case.command)}\n{output}")
            if outcome.figures and outcome.report:
                self._append("figures.jsonl", json.dumps({"case": case.name, "report": json.loads(outcome.report)}))
            self.say(f"{line}\n{outcome.figures}" if outcome.figures else line)
            if outcome.verdict is Verdict.FAILED:
                self._failures.append(line)
                print(
                    *(f"    {each}" for each in output.strip().splitlines()[-SHOWN_OF_A_FAILURE:]), sep="\n", flush=True
                )

    def conclude(self) -> int:
        """Returns the exit status."""
        counts = ", ".join(f"{self._counts[each]} {each.value.lower()}" for each in Verdict)
        print("", *self._failures, sep="\n")
        self.say(f"{counts}, in {time.monotonic() - self._started:.0f} s. All output is in {self._folder / 'log.txt'}")
        return 1 if self._counts[Verdict.FAILED] else 3 if self._counts[Verdict.NOT_RUN] else 0

    def _append(self, name: str, text: str) -> None:
        with (self._folder / name).open("a", encoding="utf-8") as file:
            print(text, file=file)

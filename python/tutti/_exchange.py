"""An exchange with rank 0 through PyTorch's store that says whom it is waiting for.

The store may still hold the keys of an earlier group of the same name, after a restart or a second
`init_process_group`. So each step quotes the one before: rank 0 asks with its text, which is never the same twice;
the others answer with that and their own; and once all have, rank 0 gives each its answer back, with what it has
decided.
"""

import sys
import threading
import time
from collections.abc import Callable

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

WARNING_AFTER = 30.0
LONGEST_PAUSE = 0.1
LONGEST_STEP = 1.0
MOST_RANKS_NAMED = 16


class StoreExchange:
    def __init__(self, store: Store, rank: int, size: int, timeout: float, warns: bool) -> None:
        self._store = PrefixStore("tutti", store)
        self._rank = rank
        self._size = size
        self._timeout = timeout
        self._warns = warns
        self._cancelled = threading.Event()
        self.request = ""
        self._texts: list[str] = []
        self._decision = ""

    def all_gather(self, own: str) -> list[str]:
        """The ranks' texts in order, each one line. Rank 0 gets all, and another rank only rank 0's and its own."""
        self.decide(own, lambda _: "")
        return self._texts or [{0: self.request, self._rank: own}.get(rank, "") for rank in range(self._size)]

    def decide(self, own: str, choose: Callable[[list[str]], str]) -> str:
        """Every rank gets what rank 0 makes of all the texts."""
        if self._rank != 0:
            self._wait(lambda: self._answer(own))
            return self._decision
        self.request, self._texts = own, [own]
        self._store.set("request", own)
        self._wait(self._read_answers)
        decision = choose(self._texts)
        for rank in range(1, self._size):
            self._store.set(f"taken/{rank}", f"{own}\n{self._texts[rank]}\n{decision}")
        return decision

    def cancel(self) -> None:
        self._cancelled.set()

    def _read_answers(self) -> bool:
        while len(self._texts) < self._size and (text := self._answer_of(len(self._texts))):
            self._texts.append(text)
        return len(self._texts) == self._size

    def _answer(self, own: str) -> bool:
        """Returns whether rank 0 has taken the answer."""
        request = self._read("request")
        if request != self.request:
            self.request = request
            self._store.set(f"answer/{self._rank}", f"{request}\n{own}")
        taken, _, self._decision = self._read(f"taken/{self._rank}").rpartition("\n")
        return taken == f"{request}\n{own}"

    def _answer_of(self, rank: int) -> str:
        request, _, text = self._read(f"answer/{rank}").partition("\n")
        return text if request == self.request else ""

    def _read(self, key: str) -> str:
        return self._store.get(key).decode() if self._store.check([key]) else ""

    def _wait(self, has_ended: Callable[[], bool]) -> None:
        waited, last_look = 0.0, time.monotonic()
        warns = self._warns
        pause = 0.001
        while not has_ended():
            # A longer gap was a pause of the process, and so perhaps of the whole job.
            waited += min(time.monotonic() - last_look, LONGEST_STEP)
            last_look = time.monotonic()
            if waited >= self._timeout:
                raise self._error(
                    "timeout",
                    self._missing(),
                    f"start-up waited {self._timeout:g} s for {_named(self._missing())}\n"
                    "Check that every rank has started and makes this group, and that all have the same world size.",
                )
            if warns and waited >= min(WARNING_AFTER, self._timeout / 2):
                warns = False
                sys.stderr.write(
                    f"tutti: warning: rank {self._rank}: start-up is still waiting for {_named(self._missing())}\n"
                )
            if self._cancelled.wait(pause):
                raise self._error("aborted", [self._rank], "start-up was interrupted")
            pause = min(pause * 1.5, LONGEST_PAUSE)

    def _missing(self) -> list[int]:
        """Nobody can answer before rank 0 has asked, and if all have answered, it is the one that is late."""
        return [rank for rank in range(1, self._size) if self.request and not self._answer_of(rank)] or [0]

    def _error(self, kind: str, ranks: list[int], cause: str) -> Exception:
        failure = dist.DistBackendError(f"tutti: rank {self._rank}: {cause}")
        vars(failure).update(kind=kind, ranks=ranks)
        return failure


def _named(ranks: list[int]) -> str:
    more = f" and {len(ranks) - MOST_RANKS_NAMED} more" if len(ranks) > MOST_RANKS_NAMED else ""
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks[:MOST_RANKS_NAMED]))}{more}"

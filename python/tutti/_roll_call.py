"""An all-gather through PyTorch's store that says whom it is waiting for.

The store may still hold the keys of an earlier group of the same name, after a restart or a second
`init_process_group`. So each step quotes the one before: rank 0 calls with its text, which is never the same twice;
the others answer with that and their own; and rank 0 publishes the roster, which a rank takes once it is in it.
"""

import sys
import threading
import time
from collections.abc import Callable

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

WARNING_AFTER = 30.0
LONGEST_PAUSE = 0.1
MOST_RANKS_NAMED = 16


class RollCall:
    def __init__(self, store: Store, rank: int, size: int, timeout: float, warns: bool) -> None:
        self._store = PrefixStore("tutti", store)
        self._rank = rank
        self._size = size
        self._timeout = timeout
        self._warns = warns
        self._called_off = threading.Event()
        self._call = ""
        self._texts: list[str] = []

    def exchange(self, own: str) -> list[str]:
        """Every rank's text, in rank order. Each is one line."""
        if self._rank == 0:
            self._call, self._texts = own, [own]
            self._store.set("call", own)
            self._wait(self._hear_answers)
            self._store.set("roster", "\n".join(self._texts))
        else:
            self._wait(lambda: self._answer(own))
        return self._texts

    def call_off(self) -> None:
        self._called_off.set()

    def _hear_answers(self) -> bool:
        while len(self._texts) < self._size and (text := self._answer_of(len(self._texts))):
            self._texts.append(text)
        return len(self._texts) == self._size

    def _answer(self, own: str) -> bool:
        """Returns whether this rank is on the roster."""
        call = self._read("call")
        if call != self._call:
            self._call = call
            self._store.set(f"answer/{self._rank}", f"{call}\n{own}")
        self._texts = self._read("roster").split("\n")
        return own in self._texts

    def _answer_of(self, rank: int) -> str:
        call, _, text = self._read(f"answer/{rank}").partition("\n")
        return text if call == self._call else ""

    def _read(self, key: str) -> str:
        return self._store.get(key).decode() if self._store.check([key]) else ""

    def _wait(self, has_ended: Callable[[], bool]) -> None:
        started = time.monotonic()
        warns = self._warns
        pause = 0.001
        while not has_ended():
            waited = time.monotonic() - started
            if waited >= self._timeout:
                raise dist.DistBackendError(
                    f"tutti: rank {self._rank}: start-up waited {self._timeout:g} s for {self._absent()}\n"
                    "Check that every rank has started and makes this group, and that all have the same world size."
                )
            if warns and waited >= min(WARNING_AFTER, self._timeout / 2):
                warns = False
                sys.stderr.write(f"tutti: warning: rank {self._rank}: start-up is still waiting for {self._absent()}\n")
            if self._called_off.wait(pause):
                raise dist.DistBackendError(f"tutti: rank {self._rank}: start-up was interrupted")
            pause = min(pause * 1.5, LONGEST_PAUSE)

    def _absent(self) -> str:
        """Nobody can answer before rank 0 has called, and if all have answered, it is the one that is late."""
        absent = [rank for rank in range(1, self._size) if self._call and not self._answer_of(rank)] or [0]
        named = ", ".join(map(str, absent[:MOST_RANKS_NAMED]))
        more = f" and {len(absent) - MOST_RANKS_NAMED} more" if len(absent) > MOST_RANKS_NAMED else ""
        return f"rank{'s' if len(absent) > 1 else ''} {named}{more}"

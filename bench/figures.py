"""The times of one layout, over several rounds."""

import statistics
from collections import defaultdict
from typing import Any


def name_size(size: int) -> str:
    for unit, letter in ((1 << 30, "G"), (1 << 20, "M"), (1 << 10, "K")):
        if size >= unit:
            return f"{size // unit}{letter}"
    return str(size)


class Figures:
    def __init__(self, title: str, ranks: int) -> None:
        self.title = title
        self.ranks = ranks
        self.chosen: dict[int, str] = {}  # the automatic choice for an all-reduce, by size
        # For each: the names of its times, and of tutti's in the same process.
        self.peers = {"Open MPI 4": ("MPI", "tutti"), "Gloo": ("Gloo", "tutti")}
        self._rounds: defaultdict[tuple[str, str], defaultdict[int, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add(self, cases: list[dict[str, Any]], peer: str = "") -> None:
        """One round, as Google Benchmark reports it. That of a `peer` has tutti's times beside it too."""
        if peer:
            self.peers[peer] = (peer, f"tutti beside {peer}")
        for case in cases:
            collective, size, library, *_ = case["name"].split("/")
            if peer:
                library = self.peers[peer][library == "tutti"]
            self._rounds[collective, library][int(size)].append(case["real_time"])
            if (collective, library) == ("all_reduce", "tutti"):
                self.chosen[int(size)] = case["label"]

    def times(self, library: str, collective: str = "all_reduce") -> dict[int, float]:
        """Microseconds by size: the median of the rounds."""
        return {size: statistics.median(each) for size, each in self._rounds[collective, library].items()}

    def ratios(self, over: str, under: str, collective: str = "all_reduce") -> dict[int, float]:
        """By size: the median of each round's own ratio, since the machine changes between rounds."""
        tops, bottoms = self._rounds[collective, over], self._rounds[collective, under]
        return {
            size: statistics.median(top / bottom for top, bottom in zip(tops[size], bottoms[size], strict=True))
            for size in tops
            if size in bottoms
        }

    def collectives(self) -> list[str]:
        return sorted({collective for collective, _ in self._rounds})

    def mean_ratios(self, over: str, under: str) -> dict[int, float]:
        """By size: the geometric mean of `ratios` over all collectives."""
        each = [self.ratios(over, under, collective) for collective in self.collectives()]
        sizes = {size for ratios in each for size in ratios}
        return {size: statistics.geometric_mean(ratios[size] for ratios in each if size in ratios) for size in sizes}

    def bus_bandwidths(self, library: str) -> dict[int, float]:
        """Of an all-reduce, in GB/s, as nccl-tests reckons it."""
        factor = 2 * (self.ranks - 1) / self.ranks
        return {size: factor * size / time / 1e3 for size, time in self.times(library).items()}

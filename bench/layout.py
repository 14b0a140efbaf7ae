"""How many ranks a benchmark has, what joins them, and how they are started."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
CARRIERS = {"auto": "shared memory", "tcp": "TCP on loopback", "mpi": "over Open MPI's shared memory"}


@dataclass(frozen=True)
class Layout:
    ranks: int
    transport: str = "auto"  # as in TUTTI_TRANSPORT

    @classmethod
    def parse(cls, text: str) -> "Layout":
        ranks, _, transport = text.partition("-")
        if not ranks.isdecimal() or int(ranks) < 2 or transport not in ("", "tcp", "mpi"):
            raise argparse.ArgumentTypeError(f'"{text}" is not a number of ranks from 2 up, alone or with -tcp or -mpi')
        return cls(int(ranks), transport or "auto")

    def __str__(self) -> str:
        cores = f" on {CORES} cores" if self.ranks > CORES else ""
        return f"{self.ranks} ranks{cores}, {CARRIERS[self.transport]}"

    def launcher(self, tutti: Path, mpirun: Path | None, **other_settings: str) -> list[str]:
        """Open MPI's if it is there, since MPI takes part only under that. Ranks that share a core must yield."""
        transport = ["env", f"TUTTI_TRANSPORT={self.transport}"]
        if mpirun is None:
            return [*transport, str(tutti), "run", "-n", str(self.ranks)]
        crowded = self.ranks > CORES
        settings = {"pml": "ob1", "btl": "vader,self", "mpi_yield_when_idle": str(int(crowded))}
        if self.transport == "tcp":
            settings |= {"btl": "tcp,self", "btl_tcp_if_include": "lo"}
        return [
            *transport,
            *[str(mpirun), "--allow-run-as-root", "--oversubscribe", "-n", str(self.ranks)],
            *(["--bind-to", "none"] if crowded else ["--map-by", "core", "--bind-to", "hwthread"]),
            *(word for name, value in (settings | other_settings).items() for word in ("--mca", name, value)),
        ]

"""The MPI libraries of scripts/install-peers, and how each starts the suite."""

from dataclasses import dataclass
from pathlib import Path

from layout import CORES, Layout


@dataclass(frozen=True)
class Peer:
    name: str
    program: str
    launcher: list[str]


def peers_for(layout: Layout, folder: Path) -> list[Peer]:
    """Ranks that share a core must yield, which MPICH and UCX cannot. Over TCP, only Open MPI takes part."""

    def open_mpi(name: str, **settings: str) -> Peer:
        launcher = layout.launcher(
            Path(),
            folder / "openmpi/bin/mpirun",
            btl="tcp,self" if layout.transport == "tcp" else "sm,self",
            **settings,
        )
        return Peer(f"Open MPI 5{name}", "tutti-bench-beside-openmpi", launcher)

    def hydra(name: str, package: str, *variables: str) -> Peer:
        launcher = ["env", *variables, str(folder / package / "bin/mpiexec.hydra"), "-launcher", "fork"]
        launcher += ["-hosts", "localhost", "-n", str(layout.ranks)]
        return Peer(
            name, f"tutti-bench-beside-{package}", launcher + (["-bind-to", "core"] if package == "mpich" else [])
        )

    if layout.transport != "auto":
        return [open_mpi("")] if layout.transport == "tcp" else []
    intel = [f"I_MPI_ROOT={folder / 'impi_rt'}", "I_MPI_FABRICS=shm"]
    if layout.ranks > CORES:
        return [
            open_mpi(""),
            hydra("Intel MPI", "impi_rt", *intel, "I_MPI_PIN=0", "I_MPI_THREAD_YIELD=2", "I_MPI_SPIN_COUNT=1"),
        ]
    ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    peers = [open_mpi(""), open_mpi(", UCC", **ucx, coll_ucc_enable="1", coll_ucc_priority="100")]
    return [*peers, hydra("Intel MPI", "impi_rt", *intel, "I_MPI_PIN_DOMAIN=core"), hydra("MPICH", "mpich")]

"""Runs the collectives' benchmark in each layout, and writes its figures, tables and plots. See scripts/benchmark."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import Figures
from layout import CORES, Layout
from peers import Peer, peers_for
from plots import draw_algorithms, draw_libraries
from tables import tables

PROGRAMS = Path(__file__).resolve().parents[1] / "build/bin"
TIME_LIMIT = 1800


def run(command: list[str]) -> str:
    done = subprocess.run(["timeout", str(TIME_LIMIT), *command], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def measure(layout: Layout, rounds: int, peers: list[Peer], flags: list[str]) -> Figures:
    figures = Figures(str(layout), layout.ranks)
    launcher = layout.launcher(PROGRAMS / "tutti", Path("mpirun") if shutil.which("ompi_info") else None)
    with tempfile.NamedTemporaryFile("r") as report:
        for number in range(rounds):
            print(f"{layout}: round {number + 1} of {rounds}", file=sys.stderr)
            for each in (Peer("", "tutti-bench-collectives", launcher), *peers):
                only = ["--benchmark_filter=^all_reduce/[0-9]+/(tutti|MPI)/"] if each.name else []
                run([*each.launcher, str(PROGRAMS / each.program), f"--benchmark_out={report.name}", *flags, *only])
                figures.add(json.loads(Path(report.name).read_text())["benchmarks"], each.name)
    return figures


def heading(rounds: int) -> str:
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    processor = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        processor += f" (family {facts['cpu family']}, model {facts['model']})"
    text = f"`scripts/benchmark` wrote this page, from {rounds} rounds on {CORES} cores: {processor}.\n"
    text += "A lead is the other's time over tutti's. Sizes are in bytes, and means are geometric.\n"
    return f"# Measurements\n\n{text}"


def footprints() -> str:
    program = str(PROGRAMS / "tutti-bench-footprint")
    rows = [run([str(PROGRAMS / "tutti"), "run", "-n", ranks, program]) for ranks in ("8", "64")]
    head = "| ranks on a host | start, s | descriptors | shared MiB, mapped | shared MiB, used | private MiB |"
    head += " CPU ms to wait 1 s |\n"
    return "".join([head, "| --- " * 7 + "|\n", *rows, run([program, "1024"])])


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", epilog="Other flags go to tutti-bench-collectives.")
    parser.add_argument("--layouts", nargs="+", type=Layout.parse, default=list(map(Layout.parse, ["2", "4", "2-tcp"])))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--into", type=Path, default=PROGRAMS.parent / "benchmark", help="the folder for the results")
    parser.add_argument(
        "--peers", action="store_true", help="also install and time Open MPI 5, UCC, MPICH and Intel MPI"
    )
    options, flags = parser.parse_known_args()
    (options.into / "plots").mkdir(parents=True, exist_ok=True)

    results = []
    for layout in options.layouts:
        peers = peers_for(layout, Path(os.environ["TUTTI_BENCH_PEERS"])) if options.peers else []
        results.append(measure(layout, options.rounds, peers, flags))
    text = f"{heading(options.rounds)}\n{tables(results)}\n## Memory and start-up\n\n{footprints()}"
    (options.into / "measurements.md").write_text(text)
    draw_libraries(results, options.into / "plots/libraries.png")
    draw_algorithms(results, options.into / "plots/algorithms.png")
    print(f"{text}\nThese tables and the plots are in {options.into}")


if __name__ == "__main__":
    main()

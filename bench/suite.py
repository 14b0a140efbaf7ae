"""Runs the collectives' benchmark in each layout, and writes its figures, tables and plots. See scripts/benchmark."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import Figures
from layout import Layout
from plots import draw_algorithms, draw_libraries
from tables import tables

PROGRAMS = Path(__file__).resolve().parents[1] / "build/bin"
TIME_LIMIT = 1800


def run(command: list[str]) -> str:
    done = subprocess.run(["timeout", str(TIME_LIMIT), *command], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def measure(layout: Layout, rounds: int, flags: list[str]) -> Figures:
    figures = Figures(str(layout), layout.ranks)
    with tempfile.NamedTemporaryFile("r") as report:
        for number in range(rounds):
            print(f"{layout}: round {number + 1} of {rounds}", file=sys.stderr)
            run(
                [
                    *layout.launcher(PROGRAMS / "tutti", Path("mpirun") if shutil.which("ompi_info") else None),
                    str(PROGRAMS / "tutti-bench-collectives"),
                    f"--benchmark_out={report.name}",
                    *flags,
                ]
            )
            figures.add(json.loads(Path(report.name).read_text())["benchmarks"])
    return figures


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
    options, flags = parser.parse_known_args()
    options.into.mkdir(parents=True, exist_ok=True)

    results = [measure(layout, options.rounds, flags) for layout in options.layouts]
    text = f"{tables(results)}\n{footprints()}"
    (options.into / "tables.md").write_text(text)
    draw_libraries(results, options.into / "libraries.png")
    draw_algorithms(results, options.into / "algorithms.png")
    print(f"{text}\nThese tables and the plots are in {options.into}")


if __name__ == "__main__":
    main()

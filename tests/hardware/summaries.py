"""The benchmarks' figures as Markdown. Each function raises if a figure that it is meant to have is missing."""

import json
import re
from collections.abc import Iterable, Sequence

from figures import Figures, name_size
from layout import Layout
from tables import tables

AIM_OF_COPY = 0.9
AIM_OVER_UNFUSED = 2


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (titles, ["---"] * len(titles), *rows)]
    if len(lines) == 2:
        raise ValueError("nothing was timed")
    return "".join(lines)


def lines_matching(pattern: str, output: str, _report: str) -> str:
    return "".join(f"{line}\n" for line in output.splitlines() if re.match(pattern, line))


def kernels(_output: str, report: str) -> str:
    rows = []
    for case in json.loads(report)["benchmarks"]:
        name, speed_up = case["name"].partition("/iterations")[0], case.get("speed_up")
        met = speed_up >= AIM_OVER_UNFUSED if name.startswith("average") else case["of_copy"] >= AIM_OF_COPY
        cells = [f"{case['GB/s']:.0f}", f"{case['of_copy']:.0%}", f"{speed_up:.2f}" if speed_up else ""]
        rows.append([name, *cells, "met" if met else "missed"])
    return _table(["kernel", "GB/s", "of a device copy", "lead over unfused", "aim"], rows)


def host_time(_output: str, report: str) -> str:
    rows = []
    for row in json.loads(report)["results"]:
        own, plain = row["in_place"]["host_us"], row["plain_nccl"]["host_us"]
        if row["plain_nccl"]["wrong"] != 0:
            raise ValueError(f"plain NCCL got {row['size']} bytes wrong")
        rows.append([name_size(row["size"]), f"{own:.1f}", f"{plain:.1f}", f"{own / plain:.2f}"])
    return _table(["bytes", "tutti, µs", "plain NCCL, µs", "ratio"], rows)


def calls(_output: str, report: str) -> str:
    cases = json.loads(report)["benchmarks"]
    if failed := [case["error_message"] for case in cases if case.get("error_occurred")]:
        raise ValueError(failed[0])
    rows = [[case["name"].partition("/iterations")[0], f"{case['real_time']:.1f}"] for case in cases]
    return _table(["call", "µs"], rows)


def race(_output: str, report: str) -> str:
    rows = []
    for row in json.loads(report)["results"]:
        own, plain = row["in_place"]["time_us"], row["plain_nccl"]["time_us"]
        rows.append([name_size(row["size"]), f"{own:.1f}", f"{plain:.1f}", f"{plain / own:.2f}"])
    return _table(["bytes", "tutti, µs", "plain NCCL, µs", "lead"], rows)


def all_reduce(layout: Layout, peers: Sequence[str], _output: str, report: str) -> str:
    figures = Figures(str(layout), layout.ranks)
    figures.add([case for case in json.loads(report)["benchmarks"] if case["run_type"] == "iteration"])
    for peer in peers:
        if not figures.times(peer) or figures.times(peer).keys() != figures.times("tutti").keys():
            raise ValueError(f"{peer} was not timed at each size")
    return tables([figures])

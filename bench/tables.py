"""The figures as Markdown."""

import statistics

from figures import PEERS, Figures, name_size

INTERFACES = {"async": "with a request", "any_span": "with an `any_span`", "C": "from C"}


def tables(layouts: list[Figures]) -> str:
    return "\n".join(map(_table, layouts))


def _table(figures: Figures) -> str:
    sizes = sorted(figures.times("tutti"))

    def row(title: str, values: dict[int, float], with_mean: bool = True) -> str:
        cells = [_number(values[size]) if size in values else "" for size in sizes]
        mean = _number(statistics.geometric_mean(values.values())) if values and with_mean else ""
        return f"| {' | '.join([title, *cells, mean])} |\n" if values else ""

    lines = [
        f"| {' | '.join([figures.title, *map(name_size, sizes), 'mean'])} |\n",
        "| --- " * (len(sizes) + 2) + "|\n",
    ]
    lines += [row(f"all_reduce, {who}, µs", figures.times(who), with_mean=False) for who in ("tutti", *PEERS)]
    lines += [row(f"{name}, lead over MPI", figures.ratios("MPI", "tutti", name)) for name in figures.collectives()]
    lines += [row(f"every call {how}, time over its own", figures.mean_ratios(who, "tutti")) for who, how in INTERFACES.items()]
    lines += [row("`allocate`, lead over ordinary memory", figures.ratios("tutti", "allocate"))]
    lines += [
        row(f"{who}, time over a float32 sum's", figures.ratios(who, "tutti")) for who in ("bfloat16", "float16", "avg")
    ]
    return "".join(lines)


def _number(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"

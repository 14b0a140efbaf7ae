"""The figures as Markdown."""

import statistics

from figures import Figures, name_size

INTERFACES = {"async": "with a request", "any_span": "with an `any_span`", "C": "from C"}


def tables(layouts: list[Figures]) -> str:
    return "\n".join(f"## {figures.title}\n\n{_beside_peers(figures)}\n{_other_calls(figures)}" for figures in layouts)


def _beside_peers(figures: Figures) -> str:
    leads = {f"lead over {peer}": figures.ratios(*names) for peer, names in figures.peers.items()}
    times = figures.times("tutti")
    least = {size: min(each[size] for each in leads.values() if size in each) for size in times if any(leads.values())}
    return _table("all_reduce", list(times), {"tutti, µs": times, **leads, "**lead over the fastest**": least})


def _other_calls(figures: Figures) -> str:
    rows = {
        f"{name}, lead over Open MPI 4": figures.ratios("MPI", "tutti", name)
        for name in figures.collectives()
        if name != "all_reduce"
    }
    for who, how in INTERFACES.items():
        rows[f"all calls {how}, time over the plain call's"] = figures.mean_ratios(who, "tutti")
    rows["`allocate`, lead over ordinary memory"] = figures.ratios("tutti", "allocate")
    for who in ("bfloat16", "float16", "avg", "gradients"):
        rows[f"{who}, time over a float32 sum's"] = figures.ratios(who, "tutti")
    return _table("other calls", list(figures.times("tutti")), rows)


def _table(title: str, sizes: list[int], rows: dict[str, dict[int, float]]) -> str:
    """Empty if no row has a value."""
    lines = [[title, *map(name_size, sizes), "mean"], ["---"] * (len(sizes) + 2)]
    for name, values in rows.items():
        if values:
            mean = "" if name.endswith("µs") else _number(statistics.geometric_mean(values.values()))
            lines.append([name, *(_number(values[size]) if size in values else "" for size in sizes), mean])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if len(lines) > 2 else ""


def _number(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"

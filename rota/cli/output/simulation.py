"""Formats the table in which `rota simulate` compares policies."""

from rota.cli.output.tables import table
from rota.client.record import Fields
from rota.model.units import format_duration

_TITLES = (">JOBS", ">MEAN WAIT", ">P99 WAIT", ">MAX WAIT", ">SLOWDOWN", ">UTILIZATION")


def comparison(results: list[Fields], by: str | None) -> str:
    titles, totals = ["POLICY", *_TITLES], [[each["policy"], *_cells(each)] for each in results]
    if any(each["left_out"] for each in results):  # The policies did not run the same jobs.
        titles.append(">LEFT OUT")
        for line, each in zip(totals, results, strict=True):
            line.append(f"{each['left_out']:,}")
    overall = table(titles, totals)
    if by is None:
        return overall
    groups: dict[str | None, list[list[str]]] = {}
    for result in results:
        for row in result[f"{by}s"]:
            groups.setdefault(row["name"], []).append([result["policy"], *_cells(row)])
    rows = (
        ["" if position else name or "(none)", *cells]
        for name, lines in groups.items()
        for position, cells in enumerate(lines)
    )
    return f"{overall}\n\n{table((by.upper(), 'POLICY', *_TITLES), rows)}"


def _cells(row: Fields) -> list[str]:
    if not row["jobs"]:
        return ["0", *["-"] * 5]
    waits = (format_duration(row[key]) for key in ("mean_wait", "p99_wait", "max_wait"))
    slowdown, utilization = row["mean_bounded_slowdown"], row["utilization"]
    return [f"{row['jobs']:,}", *waits, f"{slowdown:,.1f}", f"{utilization:.1%}"]

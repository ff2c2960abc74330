"""Formats the share tree for `rota shares`, and the parts of a job's priority for `rota show`."""

import sys

from rota.cli.output.tables import table
from rota.client.record import Fields
from rota.model.units import format_duration
from rota.model.views import guarantees

_BAR_WIDTH = 20


def share_tables(rows: list[Fields]) -> str:
    """Shows the tree, and below it any guarantees, limits and budgets."""
    tables = [_tree_table(rows)]
    for names, lines in (
        (guarantees.GUARANTEE_TITLES, list(guarantees.guarantee_lines(rows))),
        (guarantees.BUDGET_TITLES, list(guarantees.budget_lines(rows))),
    ):
        titles = [(">" if at > 1 else "") + name.upper() for at, name in enumerate(names)]
        tables += [table(titles, lines)] if lines else []
    return "\n\n".join(tables)


def _tree_table(rows: list[Fields]) -> str:
    titles = ["NAME", ">SHARES", ">TARGET", ">ACTUAL", ">USAGE", ">LONG", ">SHORT", ">SLOTS"]
    lines = [
        [
            "  " * (row["path"].count("/") - 1) + row["path"].rpartition("/")[2],
            f"{row['shares']:g}",
            f"{row['target']:.1%}",
            f"{row['actual']:.1%}",
            format_duration(row["usage"]),
            f"{row['long_term']:.1%}" if row["long_term"] else "-",
            f"{row['short_term']:.1%}" if row["long_term"] else "-",
            str(row["slots"]),
        ]
        for row in rows
    ]
    if sys.stdout.isatty():
        titles.append("ACTUAL, | TARGET")
        for line, row in zip(lines, rows, strict=True):
            line.append(_bar(row["actual"], row["target"]))
    return table(titles, lines)


def _bar(actual: float, target: float) -> str:
    cells = list(("#" * round(actual * _BAR_WIDTH)).ljust(_BAR_WIDTH, "."))
    cells.insert(round(target * _BAR_WIDTH), "|")
    return "".join(cells)


def priority_fields(parts: Fields) -> list[tuple[str, str | None]]:
    def sources(total: str, **names: str) -> str:
        named = [f"{parts[key]:,.0f} {name}" for key, name in names.items() if parts[key]]
        whole = f"{parts[total]:,.0f}"
        return f"{whole} = {' + '.join(named)}" if len(named) > 1 else "".join(named) or whole

    tickets = sources(
        "tickets",
        share_tree_tickets=f"from {parts['share_path']}",
        functional_tickets="functional",
        override_tickets="override",
    )
    urgency = sources(
        "urgency",
        resource_urgency="for its request",
        waiting_urgency="for waiting",
        deadline_urgency="for its deadline",
    )
    order = f"by {parts['policy']}"
    if parts["weighted"] is not None:
        names = ("submitted", "urgency", "tickets")
        addends = (f"{parts[f'{name}_part']:.5f} {name}" for name in names)
        order = f"by weighted priority {parts['weighted']:.5f} = {' + '.join(addends)}"
    elif parts["policy"] == "priority":
        order = f"by submitted priority ({parts['submitted']}), then tickets, then urgency"
    if parts["queue_priority"]:
        order += f"; its queue has priority {parts['queue_priority']}"
    return [("order", order), ("tickets", tickets), ("urgency", urgency)]

"""Formats the process tree of a running task, for `rota show`."""

from collections.abc import Iterator

from rota.cli.output.tables import shorten, table
from rota.client.record import Fields
from rota.model.terminal_text import printable
from rota.model.units import format_duration, format_size

_MOST_PROCESSES = 60
_STATES = {"R": "running", "D": "in I/O", "T": "stopped", "t": "traced", "Z": "ended"}


def process_tree_description(tree: Fields) -> str:
    now = [f"{tree['cpu_percent']:.0f}% CPU", f"{format_size(tree['rss'])} resident"]
    now.append(f"{format_size(tree['vmem'])} virtual")
    if tree["swap"]:
        now.append(f"{format_size(tree['swap'])} swapped")
    if tree["gpu_percent"] is not None:
        now.append(f"{tree['gpu_percent']:.0f}% GPU with {format_size(tree['gpu_memory'])}")
    gpus = f" (GPU {', '.join(tree['gpus'])})" if tree["gpus"] else ""
    heading = printable(f"{tree['id']} on {tree['host']}{gpus}: {', '.join(now)}")

    rows = [_row(process, branch) for process, branch in _walk(tree["processes"])]
    titles = (">PID", "DOING", "PLACE", ">THREADS", ">NICE", ">CPU TIME", ">MEMORY", "COMMAND")
    left_out = len(rows) - _MOST_PROCESSES
    rest = f"\nand {left_out:,} more, which `rota show --json` lists" if left_out > 0 else ""
    return f"{heading}\n{table(titles, rows[:_MOST_PROCESSES])}{rest}"


def _walk(processes: list[Fields]) -> Iterator[tuple[Fields, str]]:
    """Yields the processes depth first, each with the branch that is drawn before it."""
    pids = {process["pid"] for process in processes}
    children: dict[int | None, list[Fields]] = {}
    for process in processes:
        parent = process["parent"] if process["parent"] in pids else None
        children.setdefault(parent, []).append(process)

    stack = [(root, "", "") for root in reversed(children.get(None, []))]
    while stack:
        process, branch, trunk = stack.pop()
        yield process, branch
        for position, child in enumerate(reversed(children.get(process["pid"], []))):
            fork, line = ("|- ", "|  ") if position else ("`- ", "   ")
            stack.append((child, trunk + fork, trunk + line))


def _row(process: Fields, branch: str) -> tuple[str, ...]:
    place = "foreground" if process["foreground"] else "background"
    return (
        str(process["pid"]),
        _STATES.get(process["state"], "sleeping"),
        "adopted" if process["adopted"] else place,
        str(process["threads"]),
        str(process["nice"]),
        format_duration(process["cpu_seconds"]),
        format_size(process["rss"]),
        branch + shorten(process["command"], 70),
    )

"""Lays out a job's dependency graph in pixels. Each job is to the right of all that it waits for.

The edges of one kind that lead to a job meet in one arrow, which has the label. An edge that skips
a column has a lane of its own there. So labels never overlap, and no edge passes behind a box.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rota.web.charts import Fields

_BOX_WIDTH, _BOX_HEIGHT, _MORE_HEIGHT, _LANE_HEIGHT = 132, 44, 26, 2
_ARROW_HEIGHT = 18
_ROW_GAP, _CURVE_WIDTH, _MARGIN = 10, 36, 4
_LETTER_WIDTH = 6.7  # of the labels' monospace font
_ARROWHEAD = 12


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    job: Fields | None  # None for the box that stands for the jobs which are left out
    more: int


class Arrow(NamedTuple):
    start: float
    end: float
    y: float
    label: str  # empty for a link with the jobs that are left out


class Edge(NamedTuple):
    path: str
    is_to_more: bool


class Chart(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]
    edges: list[Edge]


@dataclass(eq=False)
class _Cell:
    """A place in a column: a job, the jobs that are left out, or a lane for edges to pass."""

    column: int
    job: Fields | None = None
    more: int = 0
    inputs: list[tuple["_Cell", str]] = field(default_factory=list)  # each with its label
    y: float = 0.0  # of its middle

    @property
    def labels(self) -> list[str]:
        """They are in the order of their edges from the top, so that those cross less."""
        inputs = sorted(self.inputs, key=lambda each: each[0].y)
        return list(dict.fromkeys(label for _, label in inputs))

    @property
    def is_lane(self) -> bool:
        return self.job is None and not self.more

    @property
    def height(self) -> float:
        if self.job is None:
            return _MORE_HEIGHT if self.more else _LANE_HEIGHT
        return max(_BOX_HEIGHT, _ARROW_HEIGHT * len(self.labels) + 8)


def layout(graph: Fields) -> Chart:
    """Lays out a `DependencyGraph`."""
    by_column: dict[int, list[_Cell]] = defaultdict(list)
    for cell in _cells(graph):
        by_column[cell.column].append(cell)
    columns = [by_column[number] for number in sorted(by_column)]
    height = _stack(columns)

    chart, right = Chart(0, height + 2 * _MARGIN, [], [], []), float(_MARGIN)
    for cells in columns:
        longest = max((len(label) for cell in cells for label in cell.labels), default=None)
        gap = 0 if longest is None else _CURVE_WIDTH + round(longest * _LETTER_WIDTH) + _ARROWHEAD
        for cell in cells:
            _draw(chart, cell, right, right + gap)
        right += gap + _BOX_WIDTH
    return chart._replace(width=right + _MARGIN)


def _cells(graph: Fields) -> list[_Cell]:
    """Returns cells whose inputs all come from the column just before their own."""
    columns = _columns(graph)
    jobs = {node["id"]: _Cell(columns[node["id"]], node) for node in graph["nodes"]}
    lanes: dict[tuple[int, int], _Cell] = {}  # by the job that the edges come from, and column
    for edge in graph["edges"]:
        source, dependant = jobs[edge["awaited"]], jobs[edge["dependant"]]
        if source.column >= dependant.column:
            continue
        for column in range(source.column + 1, dependant.column):
            lane = _Cell(column, inputs=[(source, "")])
            source = lanes.setdefault((edge["awaited"], column), lane)
        label = " ".join(filter(None, [edge["kind"].replace("_", "-"), edge["tasks"]]))
        dependant.inputs.append((source, label))

    left_out = []
    for node in graph["nodes"]:
        cell = jobs[node["id"]]
        if node["more_awaited"]:
            left_out.append(_Cell(cell.column - 1, more=node["more_awaited"]))
            cell.inputs.append((left_out[-1], ""))
        if node["more_dependants"]:
            more = node["more_dependants"]
            left_out.append(_Cell(cell.column + 1, more=more, inputs=[(cell, "")]))
    return [*jobs.values(), *lanes.values(), *left_out]


def _columns(graph: Fields) -> dict[int, int]:
    """Puts each job as near to the page's own job, which is in column 0, as its edges allow.

    An edge that would close a circle is ignored. `--one-at-a-time` can imply one among ended jobs.
    """
    awaited = defaultdict(list)
    for edge in graph["edges"]:
        awaited[edge["dependant"]].append(edge["awaited"])
    order: list[int] = []  # Each job comes after those that it waits for.
    seen = set()

    def visit(job: int) -> None:
        if job not in seen:
            seen.add(job)
            for other in awaited[job]:
                visit(other)
            order.append(job)

    visit(graph["job"])
    columns = dict.fromkeys(order, 0)
    for at, job in reversed(list(enumerate(order))):
        for other in set(awaited[job]).intersection(order[:at]):
            columns[other] = min(columns[other], columns[job] - 1)
    for node in graph["nodes"]:
        visit(node["id"])
    for job in order[len(columns) :]:
        columns[job] = 1 + max(columns.get(other, 0) for other in awaited[job] or [graph["job"]])
    return columns


def _stack(columns: list[list[_Cell]]) -> float:
    """Sets the height of each cell near that of its neighbours, and returns the whole height."""
    heights = [sum(cell.height + _ROW_GAP for cell in cells) - _ROW_GAP for cells in columns]
    whole = max(heights)

    def place(cells: list[_Cell], neighbours: dict[_Cell, list[_Cell]]) -> None:
        def wanted(cell: _Cell) -> float:
            return fmean(other.y for other in neighbours.get(cell) or [cell])

        cells.sort(key=lambda cell: (wanted(cell), bool(cell.more)))
        top = _MARGIN + (whole - heights[columns.index(cells)]) / 2
        for cell in cells:
            cell.y = top + cell.height / 2
            top += cell.height + _ROW_GAP

    place(columns[-1], {})
    for later, earlier in pairwise(reversed(columns)):
        outputs = defaultdict(list)
        for cell in later:
            for source, _ in cell.inputs:
                outputs[source].append(cell)
        place(earlier, outputs)
    for cells in columns[1:]:
        place(cells, {cell: [source for source, _ in cell.inputs] for cell in cells})
    return whole


def _draw(chart: Chart, cell: _Cell, previous_right: float, left: float) -> None:
    """Adds a cell, and the edges that lead to it from the column that ends at `previous_right`."""
    labels, bend = cell.labels, previous_right + _CURVE_WIDTH
    first = cell.y - _ARROW_HEIGHT * (len(labels) - 1) / 2
    levels = {label: first + at * _ARROW_HEIGHT for at, label in enumerate(labels)}
    middle = previous_right + _CURVE_WIDTH / 2
    for source, label in cell.inputs:
        y = levels[label]
        path = f"M{previous_right} {source.y}C{middle} {source.y} {middle} {y} {bend} {y}"
        path += f"H{left + _BOX_WIDTH}" if cell.is_lane else ""
        chart.edges.append(Edge(path, is_to_more=bool(source.more or cell.more)))
    if not cell.is_lane:
        chart.arrows.extend(Arrow(bend, left, y, label) for label, y in levels.items())
        top = cell.y - cell.height / 2
        chart.boxes.append(Box(left, top, _BOX_WIDTH, cell.height, cell.job, cell.more))

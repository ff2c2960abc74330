"""Shows the main screen of `rota top`. Users' text is always shown as `Text`, never as markup."""

import threading
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Footer, Input, Static, TabbedContent, TabPane

from rota.cli.top.columns import TABLES, Column
from rota.cli.top.job_screen import Confirmation, JobScreen
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import Fields
from rota.model.errors import Invalid, Refused, RotaError
from rota.model.paging import Page, page_of
from rota.model.terminal_text import printable
from rota.model.text_search import has_words, search_words

_REFRESH_EVERY = 2.0
_ROWS_A_PAGE = 500
_STYLES = {"running": "green", "up": "green", "cancelled": "dim", "succeeded": "dim"}
_STYLES |= dict.fromkeys(("failed", "error", "down", "failing"), "red")
_STYLES |= dict.fromkeys(("held", "suspended", "draining", "drained"), "yellow")
_EMPTY = {
    "jobs": "There are no jobs yet. Try `rota run echo hello`.",
    "hosts": "No host has joined.",
    "queues": "There are no queues.",
    "shares": "All users have equal shares, and nobody has used any yet.",
}


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "DataTable, VerticalScroll"
    CSS = """
    #summary, .empty, .pages { padding: 0 1; }
    TabbedContent, DataTable { height: 1fr; }
    Input { display: none; }
    .part { border: round $primary; padding: 0 1; }
    Confirmation { align: center middle; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *((str(at), f"show('{name}')", name.title()) for at, name in enumerate(TABLES, 1)),
        ("slash", "filter", "Filter"),
        Binding("escape", "leave_filter", show=False),
        ("s", "sort", "Sort"),
        ("r", "reverse", "Reverse"),
        Binding("n", "turn_page(1)", show=False),
        Binding("p", "turn_page(-1)", show=False),
        ("h", "hold", "Hold/release"),
        ("c", "cancel", "Cancel"),
        ("q", "quit", "Quit"),
    ]

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        cluster.gateway = cluster.gateway.with_timeouts(retry_for=1.0, timeout=10.0)
        self._cluster = cluster
        self._view: Fields = {}
        self._filter = ""
        self._sort_orders: dict[str, tuple[int, bool]] = {}  # by table: (column, is_reversed)
        self._pages: dict[str, int] = {}  # by table
        self._refreshing = threading.Lock()

    def compose(self) -> ComposeResult:
        yield Static(id="summary")
        with TabbedContent():
            for name in TABLES:
                with TabPane(name.title(), id=name):
                    yield Static(classes="empty")
                    yield DataTable(cursor_type="row", name=name)
                    yield Static(classes="pages")
        yield Input(placeholder="Filter; Enter to go back")
        yield Footer()

    def on_mount(self) -> None:
        self._main = self.screen
        self._refresh_view()
        self.set_interval(_REFRESH_EVERY, self._refresh_view)

    @work(thread=True)
    def _refresh_view(self) -> None:
        if not self._refreshing.acquire(blocking=False):
            return
        query = self._job_query()
        try:
            view = self._cluster.gateway.query("dashboard", parts=["tasks", "jobs"], **query)
            summary = _summary(view)
        except (Invalid, Refused) as refusal:
            view, summary = {}, Text(printable(str(refusal)), "bold red")
        except RotaError as error:
            view, summary = self._view, Text(printable(f"The cluster is down: {error}"), "bold red")
            if view:
                summary.append("\nThis is how it last looked.")
        finally:
            self._refreshing.release()
        if self.is_running:
            self.call_from_thread(self._show_view, query, view, summary)

    def _job_query(self) -> Fields:
        """The cluster filters, sorts and pages the jobs, since it has too many to send them all."""
        query: Fields = {"text": self._filter, "page": self._pages.get("jobs", 1)}
        if "jobs" in self._sort_orders:
            column, is_reversed = self._sort_orders["jobs"]
            query |= {"sort": TABLES["jobs"][1][column].sort, "reverse": is_reversed}
        return query

    def _show_view(self, query: Fields, view: Fields, summary: Text) -> None:
        if query != self._job_query():
            self._refresh_view()
            return
        self._view = view
        for line in self._main.query("#summary").results(Static):
            line.update(summary)
            self._fill_table()

    @property
    def _table(self) -> DataTable[Text]:
        tab = self._main.query_one(TabbedContent).active
        return self._main.query_one(f"#{tab} DataTable", DataTable)

    def _page(self, name: str) -> Page[Fields]:
        if name == "jobs":
            return self._view.get(name) or page_of([], 1, _ROWS_A_PAGE)
        key, columns = TABLES[name]
        words = search_words(self._filter)
        rows: list[Fields] = [row for row in self._view.get(name, []) if has_words(row[key], words)]
        if name in self._sort_orders:
            at, is_reversed = self._sort_orders[name]
            value = columns[at].value
            known = [row for row in rows if value(row) is not None]
            rest = [row for row in rows if value(row) is None]
            rows = sorted(known, key=value, reverse=is_reversed) + rest
        return page_of(rows, self._pages.get(name, 1), _ROWS_A_PAGE)

    def _fill_table(self) -> None:
        table = self._table
        name, selected = table.name or "", self._selected_key()
        key, columns = TABLES[name]
        page = self._page(name)
        at, is_reversed = self._sort_orders.get(name, (None, False))

        place, line = table.scroll_offset, table.cursor_row
        table.clear(columns=True)
        arrow = "▼" if is_reversed else "▲"
        for number, column in enumerate(columns):
            title = column.title.lstrip(">") + (arrow if number == at else "")
            table.add_column(_cell(column, title))
        for row in page["rows"]:
            table.add_row(*(_cell(column, column.text(row)) for column in columns), key=row[key])
        if selected is not None and selected in table.rows:
            line = table.get_row_index(selected)
        table.move_cursor(row=line, scroll=False)
        table.scroll_to(*place, animate=False)

        empty = self._main.query_one(f"#{name} .empty", Static)
        empty.update(Text("Nothing matches." if self._filter else _EMPTY[name]))
        empty.display = not page["rows"] and bool(self._view) and not self._view["is_down"]

        pages = self._main.query_one(f"#{name} .pages", Static)
        shown = f"{name.title()} {page['first']:,} to {page['last']:,} of {page['total']:,}"
        pages.update(Text(f"{shown}. Press n for the next page, and p for the previous."))
        pages.display = page["pages"] > 1

    def _selected_key(self) -> str | None:
        table = self._table
        return table.ordered_rows[table.cursor_row].key.value if table.row_count else None

    def _selected_job(self) -> Job | None:
        if isinstance(self.screen, JobScreen):
            return self.screen.job
        key = self._selected_key() if self._table.name == "jobs" else None
        return None if key is None else Job(self._cluster, key)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_for_tables = action in ("show", "filter", "sort", "reverse", "turn_page")
        return not is_for_tables or len(self.screen_stack) == 1

    def action_show(self, name: str) -> None:
        self._main.query_one(TabbedContent).active = name

    @on(TabbedContent.TabActivated)
    def _change_table(self) -> None:
        self._fill_table()
        self._table.focus()

    def action_filter(self) -> None:
        field = self._main.query_one(Input)
        field.display = True
        field.focus()

    def action_leave_filter(self) -> None:
        field = self._main.query_one(Input)
        field.value, field.display = "", False
        self._table.focus()

    @on(Input.Changed)
    @on(Input.Submitted)
    def _apply_filter(self, event: Input.Changed | Input.Submitted) -> None:
        self._filter, self._pages = event.value, {}
        if isinstance(event, Input.Submitted):
            event.input.display = bool(event.value)
            self._table.focus()
        self._refresh_view()

    def action_turn_page(self, step: int) -> None:
        name = self._table.name or ""
        last = self._page(name)["pages"]
        current = min(self._pages.get(name, 1), last)
        self._pages[name] = min(max(current + step, 1), last)
        self._table.move_cursor(row=0)
        self._fill_table()
        self._refresh_view()

    def action_sort(self) -> None:
        name = self._table.name or ""
        self._sort_by((self._sort_orders.get(name, (-1, False))[0] + 1) % len(TABLES[name][1]))

    def action_reverse(self) -> None:
        self._sort_by(self._sort_orders.get(self._table.name or "", (0, False))[0])

    @on(DataTable.HeaderSelected)
    def _sort_by_header(self, event: DataTable.HeaderSelected) -> None:
        self._sort_by(event.column_index)

    def _sort_by(self, column: int) -> None:
        """Sorting by the same column again reverses the order."""
        name = self._table.name or ""
        self._sort_orders[name] = column, self._sort_orders.get(name) == (column, False)
        self._pages.pop(name, None)
        self._fill_table()
        self._refresh_view()

    @on(DataTable.RowSelected)
    def _open(self) -> None:
        if job := self._selected_job():
            self.push_screen(JobScreen(job))

    def action_hold(self) -> None:
        if job := self._selected_job():
            self._act(job, _toggle_hold)

    def action_cancel(self) -> None:
        if job := self._selected_job():

            def cancel(is_sure: bool | None) -> None:
                if is_sure:
                    self._act(job, lambda job: "cancelled" if job.cancel() else None)

            self.push_screen(Confirmation(f"Cancel job {job.id}?"), cancel)

    @work(thread=True)
    def _act(self, job: Job, act: Callable[[Job], str | None]) -> None:
        try:
            self.notify(f"job {job.id} is {act(job) or 'not affected'}", markup=False)
        except RotaError as error:
            self.notify(printable(str(error)), severity="error", markup=False)
        self.call_from_thread(self._refresh_view)


def _toggle_hold(job: Job) -> str | None:
    if job.state == "held":
        return "released" if job.release() else None
    return "held" if job.hold() else None


def _cell(column: Column, text: str) -> Text:
    style = _STYLES.get(text, "") if column.title == "STATE" else ""
    return Text(printable(text), style, justify="right" if column.title[0] == ">" else "left")


def _summary(view: Fields) -> Text:
    if view["is_down"]:
        return Text("The scheduler is down. This is what it last stored.", "bold red")
    hosts, tasks = [host for host in view["hosts"] if host["state"] != "down"], view["tasks"]
    parts = [f"{tasks.get(state, 0):,} {state}" for state in ("running", "pending")]
    for key, word in (("cpus", "CPUs"), ("gpus", "GPUs")):
        if total := sum(host[key] for host in hosts):
            parts.append(f"{sum(host[f'{key}_used'] for host in hosts):g} of {total:,} {word}")
    parts.append(f"{sum(host['state'] == 'up' for host in hosts)} of {len(view['hosts'])} hosts up")
    problems = "".join(f"\n{printable(each)}" for each in view["problems"])
    return Text.assemble(("   ".join(parts), "bold"), (problems, "red"))

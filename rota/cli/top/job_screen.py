"""Shows one job in `rota top`, with why it waits, its log and its details."""

import re
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen, Screen
from textual.widgets import Footer, Label, Static

from rota.cli.output.job_details import job_description
from rota.cli.output.jobs import task_table
from rota.cli.output.schedule import explanation
from rota.client.job import Job
from rota.client.record import Record
from rota.model.errors import Refused, RotaError
from rota.model.terminal_text import printable

_REFRESH_EVERY = 2.0
_LOG_TAIL, _LOG_LINES = 1 << 14, 40
_MOST_TASKS = 40
_PARTS = ("why", "log", "details")


class JobScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "app.pop_screen", "Back")]

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            for name in _PARTS:
                part = Static(id=name, classes="part")
                part.border_title = name
                yield part
        yield Footer()

    def on_mount(self) -> None:
        self._refresh_texts()
        self.set_interval(_REFRESH_EVERY, self._refresh_texts)

    @work(thread=True, exclusive=True)
    def _refresh_texts(self) -> None:
        try:
            record = self.job.record()
            texts = {"why": explanation(self.job.explain()), "details": job_description(record)}
            texts["log"] = self._tasks(record) if "tasks" in record else self._logs(record)
        except Refused as refusal:
            texts = dict.fromkeys(_PARTS, "") | {"why": printable(str(refusal))}
        except RotaError as error:
            texts = {"why": f"{printable(str(error))}\nThe rest is how the job last looked."}
        self.app.call_from_thread(self._show, texts)

    def _tasks(self, record: Record) -> str:
        """Lists an array's tasks in place of a log, since an array has no log of its own."""
        gateway = self.job.cluster.gateway
        page = gateway.query("dashboard", parts=["job_tasks"], id=record.id)["job_tasks"]
        rows = page["rows"][:_MOST_TASKS]
        lines = [f"Each task has its own log. To open one, filter the jobs by {rows[0]['id']}."]
        if len(rows) < page["total"]:
            lines.append(
                f"These are {len(rows)} of {page['total']:,} tasks, failed ones first; "
                f"`rota jobs {record.id} --tasks` lists all."
            )
        return "\n".join([*lines, "", task_table(rows)])

    def _logs(self, record: Record) -> str:
        text = self._log(record, "stdout")
        if record.stderr != record.stdout and record.started_at is not None:
            text += f"\n\nerrors:\n{self._log(record, 'stderr')}"
        return text

    def _log(self, record: Record, stream: str) -> str:
        if record.started_at is None or record.cwd is None:
            return "it has not started" if record.cwd else f"it is {record.user}'s"
        request = {"op": "output", "id": record.id, "stream": stream, "since": 0.0}
        found, content = self.job.cluster.gateway.exchange(request | {"position": -_LOG_TAIL})
        text = re.sub(r"\x1b\[[0-9;]*[mK]", "", content.decode(errors="replace"))
        lines = (found.get("problem") or text).rstrip().split("\n")
        if len(lines) > _LOG_LINES or found.get("position", 0) > len(content):
            command = f"rota logs {record.id}" + (" --stderr" if stream == "stderr" else "")
            lines = [f"(This is only its end; `{command}` prints all.)", *lines[-_LOG_LINES:]]
        # A terminal shows only what follows the last carriage return, as in a progress bar.
        visible = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
        return "\n".join(printable(line.expandtabs()) for line in visible)

    def _show(self, texts: dict[str, str]) -> None:
        for name, text in texts.items():
            for part in self.query(f"#{name}").results(Static):  # A closed screen has none.
                part.update(Text.from_ansi(text))


class Confirmation(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)", "Yes"),
        ("n,escape", "dismiss(False)", "No"),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yield Label(Text(f"{self._question} (y/n)"), classes="part")

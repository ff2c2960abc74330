"""One job in `rota top`: why it waits, its processes and its log; and cancelling it."""

import re
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen, Screen
from textual.widgets import Footer, Label, Static

from rota.client.job import Job
from rota.client.record import Record
from rota.model.errors import RotaError
from rota.views.jobs import job_description
from rota.views.schedule import explanation
from rota.views.text import printable

_EVERY = 2.0
_LOG_TAIL, _LOG_LINES = 1 << 14, 40


class JobScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "app.pop_screen", "Back")]

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            for name in ("why", "log", "details"):
                part = Static(id=name, classes="part")
                part.border_title = name
                yield part
        yield Footer()

    def on_mount(self) -> None:
        self._look()
        self.set_interval(_EVERY, self._look)

    @work(thread=True, exclusive=True)
    def _look(self) -> None:
        try:
            record = self.job.record()
            texts = {"why": explanation(self.job.explain()), "details": job_description(record)}
            texts["log"] = self._log(record, "stdout")
            if record.stderr != record.stdout and record.started_at is not None:
                texts["log"] += f"\n\nerrors:\n{self._log(record, 'stderr')}"
        except RotaError as error:
            texts = {"why": printable(str(error))}
        self.app.call_from_thread(self._show, texts)

    def _log(self, record: Record, stream: str) -> str:
        if record.started_at is None or record.cwd is None:
            return "it has not started" if record.cwd else f"it is {record.user}'s"
        request = {"op": "output", "id": record.id, "stream": stream, "since": 0.0}
        found, content = self.job.cluster.gateway.exchange(request | {"position": -_LOG_TAIL})
        text = re.sub(r"\x1b\[[0-9;]*[mK]", "", content.decode(errors="replace"))
        lines = (found.get("problem") or text).rstrip().split("\n")[-_LOG_LINES:]
        return "\n".join(
            printable(line.rstrip("\r").rpartition("\r")[2].expandtabs()) for line in lines
        )

    def _show(self, texts: dict[str, str]) -> None:
        for name, text in texts.items():
            for part in self.query(f"#{name}").results(Static):  # none, once the screen has gone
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

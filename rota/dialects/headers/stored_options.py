"""Checks the record that is stored with a PBS or LSF job."""

from typing import Annotated, Literal

from pydantic import Field

from rota.dialects.headers.layout import MOST_RANK_PROCESSES
from rota.dialects.origin_check import check_record
from rota.model.jobs.launch import Launch
from rota.protocol.field_types import Many, Model


class _Origin(Model):
    emptied: Many[Literal["stdout", "stderr"]]  # the logs that a task's first run overwrites
    rank_processes: Annotated[int, Field(ge=1, le=MOST_RANK_PROCESSES)]


def check(text: str) -> None:
    check_record(text, _Origin, "rota submit")


def submit_folder(launch: Launch) -> bytes:
    """`rota submit` stores a script's full path, so the folder is never needed to find it."""
    return launch.cwd

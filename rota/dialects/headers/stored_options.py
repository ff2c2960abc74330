"""Checks the record that a dialect stores with a job, and defines that of PBS and LSF jobs."""

import json
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from rota.dialects.headers.layout import MOST_RANK_PROCESSES
from rota.model.jobs.launch import Launch
from rota.protocol.field_types import Many, Model


class _Origin(Model):
    emptied: Many[Literal["stdout", "stderr"]]  # the logs that a task's first run overwrites
    rank_processes: Annotated[int, Field(ge=1, le=MOST_RANK_PROCESSES)]


def check(text: str) -> None:
    check_record(text, _Origin, "rota submit")


def check_record(text: str, model: type[Model], command: str) -> None:
    try:
        model.model_validate(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ["origin", *first["loc"][:1]]))
        raise ValueError(f"{place[:100]!r} is not as {command} gives it: {first['msg']}") from None
    except (ValueError, RecursionError):
        raise ValueError("'origin' is not JSON") from None


def submit_folder(launch: Launch) -> bytes:
    """`rota submit` stores a script's full path, so the folder is never needed to find it."""
    return launch.cwd

"""Checks the record that Slurm's commands store with a job, for `scontrol` and `sacct`."""

import json
from typing import Literal

from pydantic import ValidationError

from rota.model.jobs.launch import Launch
from rota.protocol.field_types import Model, Text


class _Origin(Model):
    command: Literal["sbatch", "srun", "salloc"]
    options: dict[Text, Text]  # as they were given, by their long names
    submit_folder: Text
    submit_host: Text
    empties_output: bool


def submit_folder(launch: Launch) -> bytes:
    return launch.variables.get(b"SLURM_SUBMIT_DIR", launch.cwd)


def check(text: str) -> None:
    try:
        _Origin.model_validate(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ["origin", *first["loc"][:1]]))
        raise ValueError(f"{place[:100]!r} is not as sbatch gives it: {first['msg']}") from None
    except (ValueError, RecursionError):
        raise ValueError("'origin' is not JSON") from None

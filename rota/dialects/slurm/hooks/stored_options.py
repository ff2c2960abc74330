"""Checks the record that Slurm's commands store with a job, for `scontrol` and `sacct`."""

from typing import Literal

from rota.dialects.origin_check import check_record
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
    check_record(text, _Origin, "sbatch")

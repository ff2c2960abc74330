"""Defines the error that ends a Slurm command, and prints errors and warnings in Slurm's manner."""

import sys
from collections.abc import Iterable

from rota.dialects.slurm import VERSION
from rota.model.errors import Invalid
from rota.model.terminal_text import printable


class CommandError(Invalid):
    """An error in Slurm's own words, with the exit status that Slurm gives it.

    Each line is printed after `sbatch: error: `, unless the message `is_verbatim`.
    """

    def __init__(self, message: str, status: int = 1, *, is_verbatim: bool = False) -> None:
        super().__init__(message)
        self.status, self.is_verbatim = status, is_verbatim


def print_line(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


def print_error(command: str, text: str) -> None:
    for line in text.split("\n"):
        print_line(f"{command}: error: {line}")


def print_warnings(command: str, warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_line(f"{command}: warning: {warning}")


def print_version() -> int:
    print(f"slurm {VERSION}")
    return 0

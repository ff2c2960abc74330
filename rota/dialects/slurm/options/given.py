"""Collects the options that a user gives in `#SBATCH` lines, in variables and on a command line."""

from __future__ import annotations

import os

from rota.dialects import ignored_options
from rota.dialects.slurm.arguments import NO_VALUE, BadOption, read_arguments
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.options.table import VARIABLES, CommandOptions
from rota.model.errors import Invalid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import TypeVar

    Value = TypeVar("Value")

BAD_USAGE = 255  # Slurm's exit status for an option that it cannot read
_COUNTS = ("ntasks", "cpus-per", "mincpus", "gpus", "gres", "licenses")  # For these, it is 1.
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
# An option replaces the others of its group that a weaker source has given.
_GROUPS = (_MEMORY, ("requeue", "no-requeue"), ("cpus-per-task", "cpus-per-gpu"))


class GivenOptions(dict[str, str]):
    """Maps the long name of each option to its value, which is "" for a switch.

    Add the sources from the weakest to the strongest.
    """

    def __init__(self, command: str) -> None:
        super().__init__()
        self.command = command
        self.table = CommandOptions(command)
        self._places: dict[str, str] = {}  # where an option was given, if not on the command line

    def parse(self, words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
        syntax, aliases = self.table.syntax, self.table.aliases
        return read_arguments(
            self.command, words, syntax, aliases=aliases, stops_at_operand=True, status=BAD_USAGE
        )

    def add(self, options: Iterable[tuple[str, str]], place: str = "") -> None:
        self._add_source([(name, value, place) for name, value in options])

    def add_directives(self, lines: Iterable[tuple[str, list[str]]]) -> None:
        """Takes the place and the words of each line."""
        found = []
        for place, words in lines:
            try:
                options, operands = self.parse(words)
            except BadOption as error:
                problem = str(error).partition("\n")[0].removeprefix(f"{self.command}: ")
                raise CommandError(f"{place}: {problem}", BAD_USAGE) from None
            if operands[:1] in (["hetjob"], ["packjob"]):
                raise CommandError(f"{place}: rota has no heterogeneous jobs", BAD_USAGE)
            if operands:
                problem = f"Invalid directive found in batch script: {operands[0]}"
                raise CommandError(f"{place}: {problem}", BAD_USAGE)
            found += [(name, value, place) for name, value in options]
        self._add_source(found)

    def add_variables(self, prefix: str, names: Mapping[str, str] = VARIABLES) -> None:
        found = []
        for suffix, name in names.items():
            value = os.environ.get(prefix + suffix)
            if value is not None and name in self.table.syntax:
                is_switch = self.table.syntax[name][1] == NO_VALUE
                if not is_switch or value.lower() not in ("0", "no"):
                    found.append((name, "" if is_switch else value, prefix + suffix))
        self._add_source(found)

    def _add_source(self, options: list[tuple[str, str, str]]) -> None:
        if len({name for name, _, _ in options}.intersection(_MEMORY)) > 1:
            raise CommandError("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
        for name, value, place in options:
            for rival in next((group for group in _GROUPS if name in group), ()):
                self.pop(rival, None)
            self[name], self._places[name] = value, place
            if name in self.table.refused:
                raise self.refusal(name, "rota cannot honour it")

    def read(self, name: str, parse: Callable[[str], Value]) -> Value | None:
        """Returns the parsed value of an option, or None if it is not given."""
        try:
            return parse(self[name]) if name in self else None
        except CommandError:
            raise
        except Invalid as error:
            problem = f'Invalid --{name} specification "{self[name]:.200}": {error}'
            status = 1 if name.startswith(_COUNTS) else BAD_USAGE
            raise CommandError(self.at(name) + problem, status) from None

    def refusal(self, name: str, why: str) -> CommandError:
        return CommandError(f"{self.at(name)}--{name} is refused: {why}")

    def at(self, name: str) -> str:
        """Returns the start of a message about an option, which says where it was given."""
        return f"{place}: " if (place := self._places.get(name)) else ""

    def tuning_warnings(self, others: Iterable[str] = ()) -> list[str]:
        """Returns one warning for all options that have no effect, including these `others`."""
        unused = self.table.tuning.union(others)
        return ignored_options.warnings_for([f"--{name}" for name in self if name in unused])

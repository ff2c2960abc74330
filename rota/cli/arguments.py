"""Parses the arguments of a command, and reports each mistake in one clear line."""

from __future__ import annotations

import argparse
from functools import partial

from rota.model.errors import Invalid, did_you_mean
from rota.model.jobs.ids import parse_id
from rota.protocol.options.combining import add
from rota.protocol.options.table import OPTIONS, RESERVATION_OPTIONS, Option, flag
from rota.protocol.options.value_types import job_ids

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, NoReturn

JOBS_USAGE = "[OPTION...] [JOB...]"
JOB_HELP = "a job (12), one task of an array (12.3), or a range of tasks (12.3-9)"
# With a fixed width, argparse does not import `shutil`, which is slow.
_FORMATTER = partial(argparse.RawDescriptionHelpFormatter, max_help_position=28, width=100)


class _StoreOnce(argparse.Action):
    """Refuses an option that is given twice, where argparse would keep the last value."""

    def __call__(self, parser: Any, found: Any, value: Any, option: str | None = None) -> None:
        if option is not None and self.dest in parser.given:
            raise _BadValue(f"{option} is given twice; give it once")
        parser.given.add(self.dest)
        setattr(found, self.dest, value)


class _AddJobOption(argparse.Action):
    def __call__(self, parser: Any, found: Any, value: Any, option: str | None = None) -> None:
        setattr(found, self.dest, add(self.dest, getattr(found, self.dest), value))


class ListChoices(tuple[str, ...]):
    """The `choices` of an option whose value is a list of them. Tab completion offers each."""

    def __contains__(self, value: object) -> bool:
        return isinstance(value, list) and set(value) <= set(self)


class Parser(argparse.ArgumentParser):
    """A command declares its arguments on this parser, and then calls `read`."""

    def __init__(self, name: str, summary: str, words: list[str]) -> None:
        super().__init__(f"rota {name}", formatter_class=_FORMATTER, allow_abbrev=False)
        self.description = f"{summary}."
        self._words = words
        self.given: set[str] = set()
        self._unused_flags: list[str] = []  # job options that are not among the words
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise Invalid(f"{message.removeprefix('argument ')}; see `{self.prog} --help`")

    def describe(self, sentence: str) -> None:
        self.description = f"{self.description}\n{sentence}"

    def value(
        self, name: str, read: Callable[[Any], Any], metavar: str, help: str, **more: Any
    ) -> None:
        """Adds an argument with a value. If `read` refuses the value, its message is shown."""

        def convert(text: str) -> Any:
            try:
                return read(text)
            except Invalid as error:
                place = f"{name}: " if name.startswith("-") else ""
                raise _BadValue(f"{place}{error}") from None

        self.add_argument(name, type=convert, metavar=metavar, help=help, **more)

    def switch(self, *names: str, help: str) -> None:
        self.add_argument(*names, action="store_true", help=help)

    def add_json_switch(self) -> None:
        self.switch("--json", help="print the result as JSON")

    def add_job_options(self, options: Mapping[str, Option] = OPTIONS) -> None:
        """Adds all submit options, or only `ALTER_OPTIONS` or `RESERVATION_OPTIONS`.

        Declaring a hundred options takes longer than a submission, so unless help is asked for,
        only those among the words are declared.
        """
        typed = {word.partition("=")[0] for word in self._words}
        wants_help = not typed.isdisjoint(("-h", "--help", "--help-all"))
        for name, option in options.items():
            if not wants_help and flag(name) not in typed:
                self._unused_flags.append(flag(name))
                self.set_defaults(**{name: None})
                continue
            help = option.help
            if options is RESERVATION_OPTIONS:
                help = option.reservation_help or help
            if option.shown == "help_all" and "--help-all" not in self._words:
                help = argparse.SUPPRESS
            if option.metavar is None:
                self.add_argument(flag(name), action="store_true", default=None, help=help)
            else:
                self.value(flag(name), option.read, option.metavar, help, action=_AddJobOption)
        if any(option.shown == "help_all" for option in options.values()):
            rare = "also show the options for Java, virtual machines, tools and containers"
            self.add_argument("--help-all", action="help", help=rare)

    def add_job(self, default: str | None = None) -> None:
        help = JOB_HELP if default is None else f"{JOB_HELP} (default: {default})"
        self.value("job", _job_id, "JOB", help, nargs=None if default is None else "?")

    def add_selectors(self, name_flag: str = "--name", *, by_task: bool = False) -> None:
        in_state = f"only {'tasks' if by_task else 'jobs with a task'} in this state"
        named = "only jobs with this name, which may contain the wildcards * and ?"
        self.value("jobs", job_ids, "JOB", JOB_HELP, nargs="*")
        for option, read, metavar, help in (
            ("--user", split_commas, "USER", "only this user's jobs"),
            (name_flag, lambda text: [text], "NAME", named),
            ("--state", split_commas, "STATE", in_state),
        ):
            key = f"{metavar.lower()}s"
            self.value(option, read, metavar, help, dest=key, action="extend", default=[])
        self.switch("--mine", help="only your own jobs")

    def read(self, *examples: str, usage: str = "[OPTION...]") -> argparse.Namespace:
        self.usage = f"{self.prog} {usage}"
        self.epilog = "example:\n" + "\n".join(f"  {example}" for example in examples)
        takes_rest = any(action.nargs == argparse.REMAINDER for action in self._actions)
        parse = self.parse_known_args if takes_rest else self.parse_known_intermixed_args
        try:
            arguments, unknown = parse(self._words)
        except _BadValue as error:
            raise Invalid(str(error)) from None

        for word in unknown:
            if not word.startswith("-"):
                self.error(f'"{word}" is one word too many')
            option = word.partition("=")[0]
            known = [name for name in self._option_string_actions if name.startswith("--")]
            known += self._unused_flags
            raise Invalid(f'unknown option "{option}"{did_you_mean(option, known)}')
        return arguments


class _BadValue(Exception):
    """Carries a message through argparse unchanged. argparse would reword a ValueError."""


def split_commas(text: str) -> list[str]:
    return text.split(",")


def _job_id(text: str) -> str:
    parse_id(text)
    return text


def job_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name, None) for name in OPTIONS}
    return {name: value for name, value in given.items() if value is not None}


def selectors(arguments: argparse.Namespace, *, required: bool = False) -> dict[str, Any]:
    select = {key: getattr(arguments, key) for key in ("users", "names", "states", "mine")}
    select["ids"] = [job for word in arguments.jobs for job in word] or None
    if required and not any(select.values()):
        raise Invalid("say which jobs: give their ids, or --mine, --user, --name or --state")
    return select

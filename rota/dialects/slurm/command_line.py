"""Reads the options of the commands that list or control jobs, such as `squeue` and `scancel`."""

import os
import pwd
import sys
import time
from collections.abc import Callable, Mapping

from rota.dialects import ignored_options
from rota.dialects.caller import user_on_cluster
from rota.dialects.slurm import CLUSTER_NAME, host_lists
from rota.dialects.slurm.arguments import OPTIONAL_VALUE, VALUE, read_arguments, syntax_of
from rota.dialects.slurm.errors import CommandError, print_version, print_warnings
from rota.protocol.cluster_folder import this_host


class CommandLine(dict[str, str]):
    """Maps the long name of each option to its last value, which is "" for a switch.

    The options are listed as `syntax_of` reads them. Those in `tuning` get one warning.
    """

    def __init__(
        self,
        usage: str,
        words: list[str],
        honoured: str,
        *,
        tuning: str = "",
        refused: str = "",
        aliases: Mapping[str, str] | None = None,
        adds_up_lists: bool = False,
    ) -> None:
        self._adds_up_lists = adds_up_lists
        self.command, self._usage = usage.split()[0], usage
        self._honoured = syntax_of(f"help usage version/V {honoured}")
        unused, unsupported = syntax_of(tuning), syntax_of(refused)
        syntax = unsupported | unused | self._honoured
        self.in_order, self.operands = read_arguments(self.command, words, syntax, aliases=aliases)
        super().__init__(self.in_order)
        for name in self.keys() & unsupported.keys():
            raise CommandError(f"--{name} is refused: rota cannot honour it")
        names = [f"--{name}" for name in self if name in unused]
        if set(self.values_of("clusters")) - {"all", CLUSTER_NAME}:
            names.append("--clusters")
        print_warnings(self.command, ignored_options.warnings_for(names))

    def add_variables(self, prefix: str, options: Mapping[str, str]) -> None:
        """`options` is by the end of the variable's name. The command line counts more."""
        for suffix, name in options.items():
            if name not in self and (value := os.environ.get(prefix + suffix)):
                self[name] = value

    def has_answered_help(self, more: str = "") -> bool:
        if "version" in self:
            print_version()
        elif "help" in self or "usage" in self:
            print(f"Usage: {self._usage}\n")
            print(f"This is rota's {self.command}. These options mean what they do in Slurm:")
            for name, (letter, kind) in sorted(self._honoured.items()):
                value = {VALUE: "=X", OPTIONAL_VALUE: "[=X]"}.get(kind, "")
                print(f"  {f'-{letter},' if letter else '':3} --{name}{value}")
            print(more, end="")
        return bool(self.keys() & {"version", "help", "usage"})

    def refuse_operands(self) -> None:
        if self.operands:
            raise CommandError(f"Unrecognized option: {self.operands[0]}")

    def last_of(self, *names: str) -> str | None:
        """Returns whichever of these options was given last."""
        return next((name for name, _ in reversed(self.in_order) if name in names), None)

    def values_of(self, option: str) -> list[str]:
        """Returns the entries of a list with commas. Most commands take only the last list."""
        if not self._adds_up_lists:
            return split_list(self.get(option, ""))
        texts = (value for name, value in self.in_order if name == option)
        return [each for text in texts for each in split_list(text)]

    def users(self) -> list[str]:
        if "me" in self:
            return [user_on_cluster()]
        return [_user_name(each) for each in self.values_of("user")]

    def hosts(self, option: str) -> set[str]:
        hosts = host_lists.expand(self.get(option, ""))
        return {this_host() if host == "localhost" else host for host in hosts}

    def repeat(self, show: Callable[[], None]) -> int:
        """Prints a listing once, or with --iterate until the user interrupts it."""
        seconds = self.get("iterate")
        if seconds is not None and not (seconds.isdecimal() and 0 < int(seconds[:12]) < 10**9):
            raise CommandError(f"--iterate={seconds}: write a whole number of seconds")
        while True:
            if "noheader" not in self:
                if "clusters" in self:
                    print(f"CLUSTER: {CLUSTER_NAME}")
                if seconds or "long" in self:
                    print(time.strftime("%a %b %d %H:%M:%S %Y"))
            show()
            if seconds is None:
                return 0
            print()
            sys.stdout.flush()
            time.sleep(int(seconds))


def split_list(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _user_name(word: str) -> str:
    try:
        return pwd.getpwuid(int(word)).pw_name
    except (ValueError, KeyError, OverflowError):
        return word

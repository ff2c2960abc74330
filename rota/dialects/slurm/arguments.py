"""Reads a command line as Slurm does, by the rules of `getopt_long`.

Python's `getopt` has optional values only from 3.14 on, and is slow to import.
"""

from collections.abc import Mapping, Sequence

from rota.dialects.slurm.errors import CommandError

NO_VALUE, VALUE, OPTIONAL_VALUE = "", "=", "?"

# By long name: the option's letter or "", and which of those three kinds it is.
Syntax = Mapping[str, tuple[str, str]]


class BadOption(CommandError):
    """The command line has an unknown option, or one with a missing or unwanted value."""


def syntax_of(entries: str) -> dict[str, tuple[str, str]]:
    """Takes entries such as `account/A= exclusive? hold/H`.

    An entry has the long name, any letter after a slash, and `=` if it takes a value or `?` if it
    may.
    """
    syntax = {}
    for entry in entries.split():
        kind = entry[-1] if entry[-1] in (VALUE, OPTIONAL_VALUE) else NO_VALUE
        name, _, letter = entry.removesuffix(kind).partition("/")
        syntax[name] = letter, kind
    return syntax


def read_arguments(
    command: str,
    words: Sequence[str],
    syntax: Syntax,
    *,
    aliases: Mapping[str, str] | None = None,
    stops_at_operand: bool = False,
    status: int = 1,
) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns each option's long name and value (or "") in order, and then the other words."""
    names = {name: name for name in syntax} | dict(aliases or {})
    letters = {letter: name for name, (letter, _) in syntax.items() if letter}
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    rest = iter(words)

    def refuse(problem: str) -> BadOption:
        text = f'{command}: {problem}\nTry "{command} --help" for more information'
        return BadOption(text, status, is_verbatim=True)

    def read_long(word: str) -> None:
        given, equals, value = word[2:].partition("=")
        found = {names[given]} if given in names else _with_prefix(given, names)
        if len(found) > 1:
            choices = " ".join(f"'--{each}'" for each in sorted(found))
            raise refuse(f"option '{word}' is ambiguous; possibilities: {choices}")
        if not found:
            raise refuse(f"unrecognized option '{word}'")
        kind = syntax[name := found.pop()][1]
        if equals and kind == NO_VALUE:
            raise refuse(f"option '--{name}' doesn't allow an argument")
        if kind == VALUE and not equals:
            value = next_value(f"option '--{name}' requires an argument")
        options.append((name, value))

    def read_letters(word: str) -> None:
        for at, letter in enumerate(word[1:], 2):
            if (name := letters.get(letter)) is None:
                raise refuse(f"invalid option -- '{letter}'")
            kind = syntax[name][1]
            value = "" if kind == NO_VALUE else word[at:]
            if kind == VALUE and not value:
                value = next_value(f"option requires an argument -- '{letter}'")
            options.append((name, value))
            if kind != NO_VALUE:
                return

    def next_value(problem: str) -> str:
        if (value := next(rest, None)) is None:
            raise refuse(problem)
        return value

    for word in rest:
        if word == "--":
            break
        if word.startswith("--"):
            read_long(word)
        elif word.startswith("-") and word != "-":
            read_letters(word)
        else:
            operands.append(word)
            if stops_at_operand:
                break
    return options, [*operands, *rest]


def _with_prefix(prefix: str, names: Mapping[str, str]) -> set[str]:
    return {name for spelling, name in names.items() if prefix and spelling.startswith(prefix)}

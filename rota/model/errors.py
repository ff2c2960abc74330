"""Defines the errors that users see. Each message says what is wrong, where, and what to do."""

import sys
from collections.abc import Iterable, Sequence


class RotaError(Exception):
    """The base of every error that rota raises on purpose."""

    submitted: Sequence[object] = ()  # the jobs that `submit_many` submitted before the error
    in_doubt: int = 0  # how many more it sent without getting an answer


class Invalid(RotaError, ValueError):
    """A value or a file is malformed, whatever the state of the cluster."""


class Refused(RotaError):
    """The request is well formed, but the cluster will not carry it out. Nothing has changed."""


class NotFound(Refused):
    """There is no such job or task."""


class Busy(Refused):
    """The same request can succeed once other work has ended."""


class JobFailed(RotaError):
    """A function's job ended, but the function neither returned nor raised."""


class Unreachable(RotaError):
    """The cluster is not running, or does not answer."""


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise RotaError(
            f"a cluster runs only on Linux, and this system is {sys.platform}; to use one on "
            "another machine, run `rota login URL`"
        )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns the end of a message about an unknown word: the nearest known word, or all."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f' (did you mean "{nearest[0]}"?)'
    return f" (known: {', '.join(choices)})" if choices else ""

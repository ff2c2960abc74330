"""Turns the arguments of `Cluster.submit` into submissions."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rota.client.record import Fields
from rota.client.submit.submission import Submission, build_shell_submission, build_submission
from rota.model.errors import Invalid
from rota.protocol.options.combining import read_keywords

if TYPE_CHECKING:
    from rota.client.job import ClusterHandle

Path = str | os.PathLike[str]
Command = Path | Sequence[object] | Callable[..., object]


def builder(keywords: Fields, cluster: "ClusterHandle") -> Callable[[Command], Submission]:
    """Reads the keywords once, since any may be an iterator, and returns a builder of jobs."""
    call = {name: keywords.pop(name) for name in ("args", "kwargs") if name in keywords}
    if hasattr(call.get("args"), "__next__"):
        call["args"] = tuple(call["args"])
    options = read_keywords(keywords)
    where: Fields = {
        "is_remote": cluster.gateway.is_remote,
        "get_gateway": cluster.start_if_personal,
    }

    def build(command: Command) -> Submission:
        if callable(command):
            from rota.client.functions import build_call_submission

            arguments = call.get("args", ()), call.get("kwargs") or {}
            return build_call_submission(command, *arguments, options, cluster.gateway)
        if call:
            raise Invalid(f'"{min(call)}" is not an option of a command, but only of a function')
        if isinstance(command, str):
            return build_shell_submission(command, options, **where)
        if isinstance(command, os.PathLike):
            return build_submission([os.fspath(command)], options, must_exist=True, **where)
        if not isinstance(command, list | tuple) or None in command:
            expected = "a list of words, a shell line, a path or a function"
            raise Invalid(f"expected {expected}, not {command!r}")
        words = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in command]
        return build_submission(words, options, must_exist=False, **where)

    return build

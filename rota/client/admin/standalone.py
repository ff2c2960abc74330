"""This host by itself, with no cluster."""

from collections.abc import Callable
from typing import Any

from rota.client.record import Record
from rota.client.submit.submission import Submission
from rota.launch import standalone
from rota.model.errors import Invalid, suggestion
from rota.protocol.options.table import OPTIONS

_USABLE = [name for name, option in OPTIONS.items() if option.standalone]
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def capabilities(*, refresh: bool = False) -> dict[str, float | str | bool]:
    return standalone.capabilities_here(refresh)


def run(description: bytes, name: str, write: Callable[[bytes], None]) -> Record:
    """`write` gets the output, unless the job names a file for it."""
    document = standalone.read_description(description, name)
    if not isinstance(given := document.value, dict) or not given.get("command"):
        raise Invalid(f"{name}: expected `command: ...`, and perhaps options such as `time: 1h`")
    options: dict[str, Any] = {}
    for key, value in given.items():
        try:
            if key != "command":
                options |= _option(key.replace("-", "_"), value)
        except Invalid as error:
            raise Invalid(f"{document.place((key,))}: {key}: {error}") from None

    try:
        submission = _submission(given["command"], options)
    except Invalid as error:
        raise Invalid(f"{document.place(('command',))}: {error}") from None
    for key in (
        submission.fields["options"].keys() | submission.fields.keys() & {"snapshot"}
    ) - set(_USABLE):
        raise Invalid(f"{submission.fields['command'][0]}: its option {key} needs a cluster")
    return Record(standalone.run(submission.fields, submission.payload, write))


def _option(key: str, value: Any) -> dict[str, Any]:
    if key not in _USABLE:
        problem = "it needs a cluster" if key in OPTIONS else "there is no such option"
        raise Invalid(problem + suggestion(key, ["command", *_USABLE]) * (key not in OPTIONS))
    if value is None:
        raise Invalid("it has no value")
    if OPTIONS[key].metavar is None and (value := _TRUTHS.get(str(value).lower())) is None:
        raise Invalid("expected true or false")
    return {key: OPTIONS[key].read(value)}


def _submission(command: object, options: dict[str, Any]) -> Submission:
    if isinstance(command, str) and not options.get("java") and not options.get("vm"):
        return Submission.of_shell_line(command, options, has_usual_log=False)
    words = command.split() if isinstance(command, str) else command
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise Invalid("a command is a shell line, or a list of words")
    return Submission(words, options, must_exist=True, has_usual_log=False)

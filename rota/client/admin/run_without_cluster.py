"""Runs one job on this machine with no cluster, and reports the machine's capabilities."""

from collections.abc import Callable
from typing import Any

from rota.client.record import Fields, Record
from rota.client.submit.submission import Submission, build_shell_submission, build_submission
from rota.config.yaml_document import Document
from rota.launch import single_job_runner
from rota.model.errors import Invalid, did_you_mean
from rota.protocol.options.table import OPTIONS

_USABLE = [name for name, option in OPTIONS.items() if option.standalone]
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def capabilities(*, refresh: bool = False) -> dict[str, float | str | bool]:
    return single_job_runner.capabilities_here(refresh)


def run(description: bytes, name: str, write: Callable[[bytes], None]) -> Record:
    """Runs the job that a YAML file describes. `write` gets any output that goes to no file."""
    document = Document(description, name)
    if not isinstance(given := document.value, dict) or not given.get("command"):
        raise Invalid(f"{name}: expected `command: ...`, and perhaps options such as `time: 1h`")
    options: Fields = {}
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
    unusable = [key for key in submission.options if key not in _USABLE]  # from `#ROTA` lines
    if unusable or submission.snapshot is not None:
        option = unusable[0] if unusable else "snapshot"
        raise Invalid(f"{submission.command[0]}: its option {option} needs a cluster")
    return Record(single_job_runner.run(submission.fields, submission.payload, write))


def _option(key: str, value: Any) -> Fields:
    if key not in OPTIONS:
        raise Invalid(f"there is no such option{did_you_mean(key, ['command', *_USABLE])}")
    if key not in _USABLE:
        raise Invalid("it needs a cluster")
    if value is None:
        raise Invalid("it has no value")
    if OPTIONS[key].metavar is None and (value := _BOOLEANS.get(str(value).lower())) is None:
        raise Invalid("expected true or false")
    return {key: OPTIONS[key].read(value)}


def _submission(command: object, options: Fields) -> Submission:
    if isinstance(command, str) and not options.get("java") and not options.get("vm"):
        return build_shell_submission(command, options, has_default_log=False)
    words = command.split() if isinstance(command, str) else command
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise Invalid("a command is a shell line, or a list of words")
    return build_submission(words, options, must_exist=True, has_default_log=False)

"""Finds the files on this machine that the `--stage-in` of a remote job names."""

import glob
import os
import re
from collections.abc import Iterator

from rota.client.record import Fields
from rota.model.errors import Invalid
from rota.model.files import staged_paths

_PLACEHOLDER = r"\{[\w:]+\}"


def files_by_name(options: Fields, folder: str) -> dict[str, str]:
    """Returns the path of every input that any task may need, by the name that it gets."""
    inputs: dict[str, str] = {}
    for entry in options.get("stage_in", ()):
        for source in _sources(entry, dict(options.get("sweep", ())), folder):
            name = os.fsdecode(staged_paths.parse_input(os.fsencode(source))[1])
            path = os.path.normpath(os.path.join(folder, source))
            if inputs.setdefault(name, path) != path:
                raise Invalid(
                    f"--stage-in: {inputs[name]} and {path} would both be sent as {name}; "
                    f"put them inside {folder}"
                )
    return inputs


def _sources(entry: str, sweep: dict[str, list[str]], folder: str) -> Iterator[str]:
    """Leaves out URLs, which the job's host fetches."""
    axis = re.match(r"\{(\w+)\}", entry)  # Its values may be whole paths, or URLs.
    values = sweep.get(axis[1]) if axis else None
    texts = [value + entry[axis.end() :] for value in values] if axis and values else [entry]
    for text in dict.fromkeys(texts):
        if not staged_paths.scheme_of(staged_paths.parse_input(os.fsencode(text))[0]):
            yield from glob.glob(re.sub(_PLACEHOLDER, "*", glob.escape(text)), root_dir=folder)

"""Finds the `#SBATCH` lines that Slurm would read in a script."""

import os
import re

from rota.client.submit.scripts import Script
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.options.given import BAD_USAGE

_LOOK_ALIKE = re.compile(rb"(?im)^[ \t]*#SBATCH[ \t]*-")


def directives(script: Script) -> list[tuple[str, list[str]]]:
    """Returns the place and the words of each line. One that Slurm would skip gets a note."""
    content = script.content
    first_command = re.search(rb"(?m)^[ \t]*[^#\s]", content)
    header_end = first_command.start() if first_command else len(content)
    found = []
    for number, line in enumerate(content[:header_end].split(b"\n"), 1):
        place = f"{script.path}:{number}"
        if line.startswith(b"#SBATCH"):
            found.append((place, _split(os.fsdecode(line.removeprefix(b"#SBATCH")), place)))
        elif _LOOK_ALIKE.match(line):
            why = "#SBATCH must start the line, in capitals"
            script.notes.append(f"{place}: this line is a comment, as in Slurm; {why}")
    if late := script.directives.first_after_header("#SBATCH"):
        script.notes.append(f"{late}: #SBATCH lines after the first command are comments")
    return found


def _split(text: str, place: str) -> list[str]:
    text = text.replace("\xa0", " ").rstrip().removesuffix("\\")
    if not any(mark in text for mark in "\"'\\#"):
        return text.split()
    import shlex

    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise CommandError(f"{place}: {str(error).lower()}", BAD_USAGE) from None

"""Checks the header line of `sacct -P` output, and splits the other lines into its columns."""

import re
from collections.abc import Iterator
from itertools import combinations_with_replacement

from rota.simulator.trace_files import MalformedLine

SEPARATOR = "|"
COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -aXDP -S now-30days -o JobID,User,Account,Partition,Submit,"
    "Eligible,Start,Elapsed,State,Timelimit,AllocTRES,NodeList"
)
ADVICE = f"write the file with: {COMMAND}"

Row = dict[str, str]  # by column, in lower case

# A file needs one choice from each of these groups, and all the columns of that choice.
_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit",),
    "Elapsed (or Start and End)": ("elapsed", "elapsedraw", "start end"),
    "AllocTRES (or AllocCPUS)": ("alloctres", "alloccpus", "ncpus", "reqcpus", "reqtres"),
}
_USED = {name for choices in _NEEDED.values() for choice in choices for name in choice.split()} | {
    "user", "uid", "account", "partition", "eligible", "state", "suspended", "timelimit",
    "timelimitraw", "nodelist", "nnodes", "allocnodes",
}  # fmt: skip
# sacct does not escape a bar in these.
_FREE_TEXT = (
    "jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir",
    "extra", "wckey", "container", "licenses", "stdin", "stdout", "stderr",
)  # fmt: skip
_MOST_EXTRA_BARS = 8  # in a file with several columns of free text


def is_sacct_output(line: str) -> bool:
    """Also accepts output in another layout, so that it gets the advice for this format."""
    return line.count(SEPARATOR) > 1 or bool(re.search(r"\bjobid(raw)?\b", line, re.IGNORECASE))


class Columns:
    def __init__(self, header: str) -> None:
        self._names = _names_in(header)
        if SEPARATOR not in header and not header.isalnum():
            raise MalformedLine(f'the columns are not separated by "{SEPARATOR}"; {ADVICE}')
        if _USED.isdisjoint(self._names):
            raise MalformedLine(f"the first line does not name sacct's columns; {ADVICE}")
        missing = [
            label
            for label, choices in _NEEDED.items()
            if not any(set(choice.split()) <= set(self._names) for choice in choices)
        ]
        if missing:
            raise MalformedLine(f"the file lacks the columns {', '.join(missing)}; {ADVICE}")
        self._used = [(name, at) for at, name in enumerate(self._names) if name in _USED]
        self._free = [at for at, name in enumerate(self._names) if name in _FREE_TEXT]

    def has(self, *names: str) -> bool:
        """Says whether the file has any of these columns."""
        return any(name in self._names for name in names)

    def is_header(self, line: str) -> bool:
        """A file that was joined from several has its header more than once."""
        return line[:1].isalpha() and _names_in(line) == self._names

    def readings(self, line: str) -> Iterator[Row]:
        """Yields the line's row, or one for each way to put its extra bars into free text."""
        fields = line.split(SEPARATOR)
        extra = len(fields) - len(self._names)
        is_too_many = extra > _MOST_EXTRA_BARS and len(self._free) > 1
        if extra < 0 or (extra and not self._free) or is_too_many:
            problem = f"expected {len(self._names)} columns, but the line has {len(fields)}"
            raise MalformedLine(f"{problem}; {ADVICE}")
        layouts = dict.fromkeys(
            tuple(at + sum(free < at for free in holders) for _, at in self._used)
            if holders
            else tuple(at for _, at in self._used)
            for holders in combinations_with_replacement(self._free, extra)
        )
        for layout in layouts:
            yield {
                name: fields[at].strip() for (name, _), at in zip(self._used, layout, strict=True)
            }


def _names_in(header: str) -> list[str]:
    return [name.strip().lower() for name in header.split(SEPARATOR)]

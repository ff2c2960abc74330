"""Fills in the patterns in the names of input and output files, such as `%x-%j.out`."""

import re
from collections.abc import Mapping

NO_TASK = "4294967294"  # what Slurm puts in place of %a in a job that is not an array
_PATTERN = r"%([0-9]{0,2})(.)"
_NUMBERS = "Aajnst"


def fill(pattern: str, values: Mapping[str, str]) -> str:
    """`values` is by letter. A value such as `{job}` is a placeholder for the host to fill."""
    if "\\" in pattern:
        return pattern.replace("\\", "")

    def replace(found: "re.Match[str]") -> str:
        width, letter = min(int(found[1] or 0), 10), found[2]
        if letter not in values:
            return "%" if letter == "%" else found[0]
        value = values[letter]
        if not width or letter not in _NUMBERS:
            return value
        if value.startswith("{"):
            return f"{value[:-1]}:0{width}}}"
        return value.zfill(width) if value.isdigit() else value

    return re.sub(_PATTERN, replace, pattern)


def for_batch_job(pattern: str, name: str, user: str, *, is_array: bool) -> str:
    own_id, task = ("{task_number}", "{task}") if is_array else ("{job}", NO_TASK)
    ids = {"A": "{job}", "a": task, "j": own_id, "J": own_id, "s": "batch", "n": "0", "t": "0"}
    return fill(pattern, ids | {"N": "{host}", "u": user, "x": name})


def differs_by_rank(pattern: str) -> bool:
    return "\\" not in pattern and any(
        letter in "tnN" for _, letter in re.findall(_PATTERN, pattern)
    )

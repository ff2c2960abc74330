"""Requeueing jobs whose scripts may have been edited since they were submitted."""

from __future__ import annotations

import os
import re
from base64 import b64decode

from rota.client.options import OPTIONS, flag
from rota.client.scripts import Script
from rota.model.errors import Invalid, Refused
from rota.model.units import first_few

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from rota.protocol.connection import Gateway

_MOST_NAMED = 5


def requeue(gateway: Gateway, select: dict[str, Any], script: str | None) -> dict[str, Any]:
    """`script` is "old" for the submitted copies, or "new" for the files as they are now.

    With neither, it is refused if there is a difference. Gives the cluster's answer.
    """
    if script not in (None, "old", "new"):
        raise Invalid(f'script: expected "old" or "new", not {script!r}')
    edited = [] if script == "old" else list(_edited(gateway, select, must_read=script == "new"))
    if edited and script is None:
        ids, _, new = edited[0]
        raise Refused(
            f"{new.path} has changed since job {first_few(ids, _MOST_NAMED)} was submitted; give "
            "--new-script to run it as it is now, or --old-script to run the submitted copy"
        )

    notes = []
    for ids, new, options in [(ids, new, _changed_options(old, new)) for ids, old, new in edited]:
        for job in ids:
            fields = {"select": {"ids": [job]}, "options": options, "interpreter": new.interpreter}
            answer = gateway.tell("alter", new.content, **fields)
            if answer["unaffected"]:
                raise Refused("; ".join(answer["unaffected"]))
            notes += answer["notes"]
        if options:
            notes.append(f"{new.path} now sets {', '.join(map(flag, options))} anew")
    answer = gateway.tell("requeue", select=select)
    return dict(answer, notes=notes + answer["notes"])


def _edited(
    gateway: Gateway, select: dict[str, Any], *, must_read: bool
) -> Iterator[tuple[list[str], Script, Script]]:
    """Each script that differs from its copy: its jobs, the copy, and the file."""
    for each in gateway.ask("scripts", select=select):
        path, is_for_qsub = each["path"], each["is_from_qsub"]
        if not os.path.isfile(path):
            if must_read:
                raise Refused(f"there is no {path} any more, so only --old-script can run")
            continue
        old = Script(path, b64decode(each["copy"]), is_for_qsub=is_for_qsub)
        if (new := Script.read(path, path, is_for_qsub=is_for_qsub)) is None:
            if must_read:
                raise Refused(f"{path} is no script any more, so only --old-script can run")
        elif new.content != old.content:
            if _first_line(new) == _first_line(old):
                new.interpreter = each["interpreter"]  # which qsub's -S or the PATH may have chosen
            yield each["ids"], old, new


def _first_line(script: Script) -> bytes:
    return script.content.partition(b"\n")[0] if script.content.startswith(b"#!") else b""


def _changed_options(old: Script, new: Script) -> dict[str, Any]:
    """What the edited `#ROTA` lines ask for. Raises `Refused` if a job cannot be given that."""
    before, after = (each.directives.options() for each in (old, new))
    is_same = _directive_lines(old) == _directive_lines(new)
    changed = (
        [] if is_same else [name for name in before | after if before.get(name) != after.get(name)]
    )
    fixed = [flag(name) for name in changed if name not in after or not OPTIONS[name].alterable]
    if _directive_lines(old, rb"\$") != _directive_lines(new, rb"\$"):
        fixed.append("its #$ lines")
    fixed += [
        f"its {each} lines"
        for each in new.directives.prefixes().keys() - {"#ROTA", "#$", *old.directives.prefixes()}
    ]
    if fixed:
        raise Refused(
            f"{new.path} has a change to {', '.join(fixed)}, which a requeue cannot apply; "
            "submit it as a new job"
        )
    return {name: after[name] for name in changed}


def _directive_lines(script: Script, prefix: bytes = b"rota") -> list[bytes]:
    return re.findall(rb"(?im)^[ \t]*#%s.*" % prefix, script.content)

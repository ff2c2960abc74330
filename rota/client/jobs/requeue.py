"""Requeues jobs, and handles scripts that have been edited since they were submitted."""

import os
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator

from rota.client.record import Fields
from rota.client.submit.scripts import Script
from rota.client.submit.snapshot_cleanup import edited_since
from rota.model.dialects import DIALECTS
from rota.model.errors import Invalid, Refused
from rota.model.units import first_few
from rota.protocol.connection import GatewayClient
from rota.protocol.options.table import OPTIONS, flag

_MOST_NAMED = 5


def requeue(gateway: GatewayClient, select: Fields, script: str | None) -> Fields:
    """Runs the submitted copies if `script` is "old", or the current files if it is "new".

    With neither, it refuses a job whose script has changed. Returns the cluster's answer.
    """
    if script not in (None, "old", "new"):
        raise Invalid(f'script: expected "old" or "new", not {script!r}')
    must_read = script == "new"
    stored = [] if script == "old" else gateway.query("scripts", select=select)
    edited = list(_edited_scripts(stored, must_read=must_read))
    if edited and script is None:
        jobs, _, new = edited[0]
        raise Refused(
            f"{new.path} has changed since job {_named(jobs)} was submitted; give "
            "--new-script to run it as it is now, or --old-script to run the submitted copy"
        )

    notes = []
    if remote := [job for each in stored if each["is_remote"] for job in each["jobs"]]:
        notes.append(
            f"job {_named(remote)} gets the files of its folder as they were when it was "
            "submitted; submit a new job to send them again"
        )
    changes = [_changed_options(old, new) for _, old, new in edited]  # Any refusal comes first.
    for (jobs, old, new), changed in zip(edited, changes, strict=True):
        before = old.directives.options()
        for job, in_force in jobs.items():
            kept = [name for name in changed if _was_overridden(before.get(name), in_force[name])]
            options = {name: value for name, value in changed.items() if name not in kept}
            fields = {"select": {"ids": [job]}, "options": options, "interpreter": new.interpreter}
            answer = gateway.change("alter", new.content, **fields)
            if answer["unaffected"]:
                raise Refused("; ".join(answer["unaffected"]))
            sets = f", which sets {', '.join(map(flag, options))} anew" if options else ""
            notes.append(f"every task of job {job} that starts from now on runs {new.path}{sets}")
            for name in kept:
                notes.append(f"job {job} keeps its {flag(name)}, which overrides the line")
            notes += answer["notes"]
    answer = gateway.change("requeue", select=select)
    return dict(answer, notes=notes + answer["notes"])


def _edited_scripts(
    stored: list[Fields], *, must_read: bool
) -> Iterator[tuple[Fields, Script, Script]]:
    """Yields, for each edited script, its jobs' options by id, the submitted copy and the file."""
    for each in stored:
        path, is_native = each["path"], each["is_native"]
        if each["snapshot"]:
            _check_snapshot(each["snapshot"], each["jobs"], but=path if each["copy"] else None)
        if each["copy"] is None:
            continue
        if not os.path.isfile(path):
            if must_read:
                raise Refused(f"there is no {path} any more, so only --old-script can run")
            continue
        old = Script(path, b64decode(each["copy"]), is_native=is_native)
        if (new := Script.read(path, path, is_native=is_native)) is None:
            if must_read:
                raise Refused(f"{path} is no longer a script, so only --old-script can run")
        elif new.content != old.content:
            if _first_line(new) == _first_line(old):
                new.interpreter = each["interpreter"]  # which a dialect or the PATH may have chosen
            yield each["jobs"], old, new


def _check_snapshot(snapshot: str, jobs: Fields, but: str | None) -> None:
    if edited := [path for path in edited_since(snapshot) if path != but]:
        raise Refused(
            f"job {_named(jobs)} runs in a snapshot, which lacks your edits to {_named(edited)}; "
            "submit a new job to run them, or give --old-script to run the snapshot as it is"
        )


def _named(names: Iterable[str]) -> str:
    return first_few(list(names), _MOST_NAMED)


def _was_overridden(directive: object, in_force: object) -> bool:
    """Whether the command line or `rota alter` gave an option another value than its directive."""
    is_plain = all(isinstance(each, int | float | str) for each in (directive, in_force))
    return is_plain and directive != in_force


def _first_line(script: Script) -> bytes:
    return script.content.partition(b"\n")[0] if script.content.startswith(b"#!") else b""


def _changed_options(old: Script, new: Script) -> Fields:
    """Returns the options that edited `#ROTA` lines change. Refuses any that cannot be altered."""
    before, after = (each.directives.options() for each in (old, new))
    changed = []
    if _directive_lines(old) != _directive_lines(new):
        changed = [name for name in before | after if before.get(name) != after.get(name)]
    fixed = [flag(name) for name in changed if name not in after or not OPTIONS[name].alterable]
    prefixes = [key for key in DIALECTS if _directive_lines(old, key) != _directive_lines(new, key)]
    prefixes += new.directives.prefixes().keys() - {"#ROTA", *DIALECTS, *old.directives.prefixes()}
    fixed += [f"its {prefix} lines" for prefix in prefixes]
    if fixed:
        raise Refused(
            f"{new.path} has a change to {', '.join(fixed)}, which a requeue cannot apply; "
            "submit it as a new job"
        )
    return {name: after[name] for name in changed}


def _directive_lines(script: Script, prefix: str = "#ROTA") -> list[bytes]:
    return re.findall(rb"(?im)^[ \t]*%s.*" % re.escape(prefix.encode()), script.content)

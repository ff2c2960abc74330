"""Imports checkpoint environments."""

import re

from rota.dialects.gridengine.config_name_mapping import CHECKPOINT_COMMANDS, CHECKPOINT_OCCASIONS
from rota.dialects.gridengine.importer.qconf_parser import Dump
from rota.dialects.gridengine.importer.settings_builder import Draft
from rota.dialects.importing.settings_draft import Tree
from rota.model.errors import Invalid
from rota.model.units import parse_signal

_DEFAULT_INTERVAL = "5m"  # Grid Engine's default min_cpu_interval
_VARIABLES = {
    "job_id": "ROTA_JOB_ID",
    "ja_task_id": "ROTA_TASK_ID",
    "job_pid": "ROTA_JOB_PID",
    "job_name": "JOB_NAME",
    "job_owner": "USER",
    "host": "ROTA_HOST",
    "queue": "ROTA_QUEUE",
    "ckpt_dir": "SGE_CKPT_DIR",
}
_VARIABLE = re.compile(rf"\$({'|'.join(_VARIABLES)})\b")


def import_checkpoints(draft: Draft) -> None:
    for name, dump in draft.cell.all("checkpoint environment").items():
        draft.section("checkpoints")[name] = _environment(draft, dump)
        draft.omit_rest(dump, {"interface": "userdefined|transparent|application-level"})


def _environment(draft: Draft, dump: Dump) -> Tree:
    found: Tree = {}
    for theirs, ours in CHECKPOINT_COMMANDS.items():
        if not (line := dump.take(theirs)).is_none:
            found[ours] = _VARIABLE.sub(lambda each: f'"${_VARIABLES[each[1]]}"', line.text)
    if not (folder := dump.take("ckpt_dir")).is_none:
        found["folder"] = folder.text

    if not (signal := dump.take("signal")).is_none and "command" in found:
        draft.omit(dump, signal, "its ckpt_command takes the checkpoints")
    elif not signal.is_none:
        try:
            found["signal"] = parse_signal(signal.text).name.removeprefix("SIG")
        except Invalid as error:
            draft.omit(dump, signal, str(error))

    when = dump.take("when")
    letters = "" if when.is_none else when.text
    found["when"] = [word for letter, word in CHECKPOINT_OCCASIONS.items() if letter in letters]
    if "m" in letters and found.keys() & {"signal", "command"}:
        found["interval"] = _DEFAULT_INTERVAL
        draft.differences.append(f"{dump}: its interval is {_DEFAULT_INTERVAL} in every queue")
    return found

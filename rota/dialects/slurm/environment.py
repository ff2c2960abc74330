"""Chooses which of the submitter's variables a job or a step inherits."""

import os
import re

from rota.client.submit.inherited import inherited_environment
from rota.model.dialects import VARIABLE_LIST
from rota.model.errors import Invalid

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", VARIABLE_LIST)
_TEMPORARY_BY_DEFAULT = r"|/tmp/?|/(tmp|run)/user/.*"  # A host may lack the last two.


def for_new_job(export: str, *, is_remote: bool) -> dict[str, str]:
    """Takes the value of --export, or "" without that. A remote job inherits only with ALL."""
    variables = inherited_environment(is_remote=is_remote, is_asked=bool(export))
    return exported(export, variables, {} if is_remote else {"PATH": _DEFAULT_PATH})


def chosen_temporary_folder(variables: dict[str, str]) -> str | None:
    """Returns TMPDIR if the user has chosen it, and not a login or the job that is submitting."""
    folder = variables.get("TMPDIR", "")
    is_inherited = "ROTA_JOB_ID" in os.environ and folder == os.environ.get("TMPDIR")
    return None if is_inherited or re.fullmatch(_TEMPORARY_BY_DEFAULT, folder) else folder


def exported(export: str, variables: dict[str, str], base: dict[str, str]) -> dict[str, str]:
    """Without ALL, it keeps only `base`, the named variables, those of a login and Slurm's."""
    entries = re.findall(r"""(?:[^,'"]|'[^']*'|"[^"]*"|['"])+""", export)
    words = {entry.upper() for entry in entries}
    if words & {"NONE", "NIL"} and len(entries) > 1:
        raise Invalid("NONE cannot go with other variables; name only those")
    if "ALL" in words or not entries:
        kept = dict(variables)
    else:
        names = [name for name in variables if name in _LOGIN_VARIABLES or name.startswith("SLURM")]
        kept = base | {name: variables[name] for name in names}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name:
            raise Invalid(f'"{entry:.200}" has no name')
        if equals:
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            kept[name] = value[1:-1] if is_quoted else value
        elif name in os.environ:
            kept[name] = os.environ[name]
    return kept

"""Reads what a job inherits from the process that submits it: its folder, variables and umask."""

import os
import re
import sys

from rota.model import dialects
from rota.model.errors import Invalid
from rota.model.jobs.reserved_variables import SENT_FOLDER, SENT_FROM

# These describe this machine or are its secrets, so a remote job never inherits them.
_OF_THIS_MACHINE = (
    r"HOME|USER|LOGNAME|SHELL|PATH|PWD|OLDPWD|TMPDIR|LANG|DISPLAY|VIRTUAL_ENV|PYTHONHOME|ROTA_TOKEN"
    r"|ROTA_ADDRESS|RAY_(AUTH_.*|ADDRESS|API_SERVER_ADDRESS)|(LC|LD|DYLD|SSH|XDG|CONDA)_.*"
)
_TOKEN = r"\brota-[\w-]{43}(?![\w-])"  # It may be in a variable of any name.


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Invalid("the current folder has been removed; change to another") from None


def takes_folder_along(folder: str, *, is_remote: bool) -> bool:
    """A remote job's copy of its folder ends with it, so a job that it submits needs its own."""
    copy = os.environ.get(SENT_FOLDER) if SENT_FROM in os.environ else None
    return is_remote or (copy is not None and f"{folder}/".startswith(f"{copy}/"))


def inherited_environment(*, is_remote: bool, is_asked: bool = False) -> dict[str, str]:
    """Returns the variables that a new job gets. A remote job gets none unless that is asked."""
    variables = current_environment()
    if not is_remote:
        return variables
    names = (name for name in variables if is_asked and not re.fullmatch(_OF_THIS_MACHINE, name))
    return {name: variables[name] for name in names if not re.search(_TOKEN, variables[name])}


def current_environment() -> dict[str, str]:
    variables = dict(os.environ)
    variables.pop("", None)
    for name in variables.pop(dialects.VARIABLE_LIST, "").split():
        variables.pop(name, None)
    is_in_job = "ROTA_JOB_ID" in variables
    if is_in_job and variables.get("OMP_NUM_THREADS") == variables.get("ROTA_CPUS"):
        variables.pop("OMP_NUM_THREADS", None)  # rota set it for the job that is submitting.
    return variables


def current_umask() -> int:
    """`os.umask` can only read the mask by setting it, which other threads would see."""
    if sys.platform != "linux":
        return 0o022
    with open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"\nUmask:")[2].split()[0], 8)

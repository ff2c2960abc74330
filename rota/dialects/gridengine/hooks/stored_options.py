"""Checks the options of `qsub` that a request stores with its job, as JSON.

Other users' `qstat` and `qacct` read them, so each must have the type that `qsub` gives it.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from rota.dialects.origin_check import check_record
from rota.model.jobs.launch import Launch
from rota.protocol.field_types import Count, Many, Model, Text


def _slot_range(text: str) -> str:
    for part in text.split(","):
        found = re.fullmatch("([0-9]{0,10})(?:-([0-9]{0,10}))?", part)
        if not part or not found or any(int(end or 0) >= 2**31 for end in found.groups()):
            raise ValueError("expected a range of slots")
    return text


_Assignments = dict[Text, Text | None]
_ContextChange = Annotated[tuple[Literal["ac", "sc", "dc"], _Assignments], Field(strict=False)]
_Slots = Annotated[Text, AfterValidator(_slot_range)]
_Moment = Annotated[float, Field(ge=-86400, lt=2**37)]
_UnixId = Annotated[int, Field(ge=0, lt=2**32 - 1)]


class _StoredOptions(Model):
    """The defaults only make a key optional. Keys that are not listed are at most printed."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Text, bool | int | Text | Many[Text]]

    user: Text
    uid: _UnixId = 0
    gid: _UnixId = 0
    submitter: dict[Text, Text] = {}
    script: Text = ""
    args: Many[Text] = []
    wd: Text = ""
    e: Text = ""
    i: Text = ""
    o: Text = ""
    r: bool = False
    a: _Moment = 0.0
    dl: _Moment = 0.0
    t: Annotated[tuple[Count, Count, Count], Field(strict=False)] = (1, 1, 1)
    pe: Annotated[tuple[Text, _Slots], Field(strict=False)] = ("", "1")
    hard: dict[Text, Text] = {}
    soft: dict[Text, Text] = {}
    q: Many[Text] = []
    soft_q: Many[Text] = []
    hold_jid: Many[Text] = []
    hold_jid_ad: Many[Text] = []
    ar: Count = 0
    tc: Count = 0
    S: Text = ""
    A: Text = ""
    M: Many[Text] = []
    ckpt: Text = ""
    binding: Text = ""
    v: _Assignments = {}
    context: Many[_ContextChange] = []


def submit_folder(launch: Launch) -> bytes:
    """Returns the folder in which qsub was run, where a relative path of the script starts."""
    return launch.variables.get(b"SGE_O_WORKDIR", launch.cwd)


def check(text: str) -> None:
    check_record(text, _StoredOptions, "qsub")

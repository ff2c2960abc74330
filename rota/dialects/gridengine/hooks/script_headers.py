"""A script's `#$` lines under `rota submit`, where the job keeps rota's folder and environment."""

from __future__ import annotations

import os

from rota.dialects.gridengine.options.parser import Reader, directives
from rota.dialects.gridengine.options.translation import Translation, identify

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.client.submit.scripts import Script
    from rota.protocol.connection import Gateway

    Fields = dict[str, Any]

_ONLY_FOR_QSUB = ("b", "sync", "terse", "verify", "w", "C", "shell", "help")
# An option of rota that is given sets aside those that `#$` lines gave for the same thing.
_RIVALS = {
    "cpus": ("slots",),
    "slots": ("cpus",),
    "memory": ("slot_memory",),
    "hosts": ("pe", "slots"),
}


def read(script: Script, own: Fields, here: str, gateway: Gateway) -> tuple[Fields, Fields]:
    """The options that they give, and the extras. `own` are rota's options, which are stronger."""
    reader = Reader()
    reader.lines(directives(script.content), script.path)
    given = reader.given | ({"N": own["name"]} if "name" in own and "N" in reader.given else {})
    identify(given, own.get("name") or os.path.basename(script.path), here)
    translation = Translation(given, gateway.ask("site_info"), gateway)

    folder = os.path.join(here, own.get("cwd") or given.get("wd", "."))
    options = translation.options | translation.dependencies()
    options |= {ours: True for key, ours in (("h", "hold"), ("now", "now")) if given.get(key)}
    options |= {"cwd": given["wd"]} if "wd" in given else {}
    for key, stream in (("o", "stdout"), ("e", "stderr")):
        if key in given and not (key == "e" and given.get("j")):
            options[stream] = translation.output(key, folder)
    for name in own.keys() & _RIVALS.keys():
        options = {key: value for key, value in options.items() if key not in _RIVALS[name]}
    if "S" in given:
        script.interpreter = [given["S"].rpartition(":")[2]]

    extras = translation.extras(folder)
    script.notes += [f"{script.path}: {note}" for note in reader.notes] + translation.notes
    script.notes += [
        f"{script.path}: -{key} has an effect only with qsub"
        for key in _ONLY_FOR_QSUB
        if given.get(key)
    ]
    return options, extras

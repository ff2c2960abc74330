"""Reads a script's `#$` lines for `rota submit`. The job keeps rota's folder and environment."""

import os

from rota.client.submit.other_headers import Headers
from rota.client.submit.scripts import Script
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.options.parser import OptionParser, directives
from rota.dialects.gridengine.options.translation import Translation, add_submitter
from rota.protocol.connection import GatewayClient

_ONLY_FOR_QSUB = ("b", "sync", "terse", "verify", "w", "C", "shell", "help")


def read(script: Script, native: Fields, here: str, gateway: GatewayClient) -> Headers:
    """`native` has the options from the command line and `#ROTA` lines, which take precedence."""
    parser = OptionParser()
    parser.parse_lines(directives(script.content), script.path)
    given = parser.given
    if "name" in native and "N" in given:
        given["N"] = native["name"]
    add_submitter(given, native.get("name") or os.path.basename(script.path), here, gateway)
    translation = Translation(given, gateway.query("site_info"), gateway)

    folder = os.path.join(here, native.get("cwd") or given.get("wd", "."))
    options = translation.options | translation.dependencies()
    for key, option in (("h", "hold"), ("now", "now"), ("wd", "cwd"), ("V", "send_env")):
        if given.get(key):
            options[option] = given[key]
    if "o" in given:
        options["stdout"] = translation.stream_path("o", folder)
    if "e" in given and not given.get("j"):
        options["stderr"] = translation.stream_path("e", folder)
    if "S" in given:
        script.interpreter = [given["S"].rpartition(":")[2]]

    dialect_fields = translation.dialect_fields(folder)
    script.notes += [f"{script.path}: {note}" for note in parser.notes] + translation.notes
    for key in _ONLY_FOR_QSUB:
        if given.get(key):
            script.notes.append(f"{script.path}: -{key} has an effect only with qsub")
    return Headers(options, dialect_fields)

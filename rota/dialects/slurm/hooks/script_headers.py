"""Reads a script's `#SBATCH` lines for `rota submit`."""

import os

from rota.client.submit.other_headers import Headers
from rota.client.submit.scripts import Script
from rota.dialects.slurm import Fields
from rota.dialects.slurm.options.directives import directives
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.translation import Translation
from rota.protocol.connection import GatewayClient

_ONLY_FOR_SBATCH = ("parsable", "quiet", "wait", "help", "usage", "version", "ignore-pbs")
# If one of rota's options is given, the job's variables must not describe what it has replaced.
_REPLACES = {
    "name": ("job-name",),
    "project": ("account",),
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task"),
    "cpus": ("ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu"),
    "ranks": ("ntasks",),
    "ranks_per_host": ("ntasks", "ntasks-per-node"),
    "rank_cpus": ("cpus-per-task", "cpus-per-gpu"),
    "hosts": ("nodes",),
    "array": ("array",),
}


def read(script: Script, native: Fields, here: str, gateway: GatewayClient) -> Headers:
    """`native` has the options from the command line and `#ROTA` lines, which take precedence."""
    given = GivenOptions("sbatch")
    given.add_directives(directives(script))
    for name in given.keys() & {"test-only", "wrap"}:
        raise given.refusal(name, "it has an effect only with sbatch")
    _override(given, native)
    translation = Translation(
        given, native.get("name") or os.path.basename(script.path), here, gateway
    )

    array = native.get("array") or translation.options.get("array")
    is_array = array is not None or bool(native.keys() & {"sweep", "each_line", "each_row"})
    if "stdout" in native or "stderr" in native:  # rota's own options never empty a file.
        given["open-mode"] = "append"
    options = translation.options | translation.output_options(is_array=is_array)
    if "chdir" in given:
        options["cwd"] = translation.folder
    dialect = translation.dialect_fields(array=array)
    notes = [*given.tuning_warnings(_ONLY_FOR_SBATCH), *translation.notes]
    script.notes += [f"{script.path}: {note}" for note in notes]
    return Headers(options, dialect, translation.environment())


def _override(given: GivenOptions, native: Fields) -> None:
    for name in native:
        for replaced in _REPLACES.get(name, ()):
            given.pop(replaced, None)
    same = {"ranks": "ntasks", "ranks_per_host": "ntasks-per-node", "hosts": "nodes"}
    same |= {"rank_cpus": "cpus-per-task", "cpus": "cpus-per-task", "project": "account"}
    given.update({option: str(native[name]) for name, option in same.items() if name in native})

"""Starts `qsub`, `qstat` or another Grid Engine command, in a command server if it is short.

`rota gridengine link` writes this module's path into programs in users' folders, so the module
cannot move into `rota.dialects.gridengine`, where everything else of Grid Engine is.
"""

from rota.command_server import client

_SHORT_COMMANDS = ("qsub", "qstat", "qdel", "qhold", "qrls", "qhost")


def run(name: str) -> int:
    run = client.run if name in _SHORT_COMMANDS else client.run_here
    return run("rota.dialects.gridengine.main", name)

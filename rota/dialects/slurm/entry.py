"""Starts `sbatch`, `squeue` or another Slurm command, in a command server if it is short.

`rota slurm link` writes this module's path into programs in users' folders, so it cannot move.
"""

from rota.command_server import client

_SHORT_COMMANDS = ("sbatch", "squeue", "sinfo", "sacct")


def run(name: str) -> int:
    run = client.run if name in _SHORT_COMMANDS else client.run_here
    return run("rota.dialects.slurm.main", name)

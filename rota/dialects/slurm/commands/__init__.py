"""Holds one module for each Slurm command. Its `main` takes the command's arguments."""

ENTRY = "rota.dialects.slurm.entry"
COMMANDS = (
    "sbatch", "srun", "salloc", "squeue", "scancel", "scontrol", "sinfo", "sacct", "sacctmgr",
    "sshare", "seff",
)  # fmt: skip

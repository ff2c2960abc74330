"""Reads the options of `sbatch`, `srun` and `salloc`, and translates them into rota's."""

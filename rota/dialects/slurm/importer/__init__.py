"""Converts a site's `slurm.conf` and its `sacctmgr dump` to a `rota.yaml`."""

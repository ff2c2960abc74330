"""The LSF dialect: its `#BSUB` lines, for `rota submit`. It has no commands."""

"""What a job can be besides a plain command: one module for each kind, behind `kind.Kind`."""

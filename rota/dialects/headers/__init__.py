"""What the dialects share in order to read a script's directives, and to run such a job."""

"""One node of a job's own Ray. The job's Python runs this folder, so it imports nothing of rota."""

"""The cluster on disk, in SQLite: jobs, attempts and accounting."""

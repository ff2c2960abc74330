"""Does the gateway's part in copying a job's files to and from its host."""

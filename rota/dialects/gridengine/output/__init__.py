"""Prints jobs and queues in Grid Engine's formats."""

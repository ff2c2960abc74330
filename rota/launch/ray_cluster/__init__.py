"""Runs this machine's Ray node with rota on it, in a child process of the supervisor."""

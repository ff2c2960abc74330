"""How a client finds a cluster and talks to its gateway. Standard library only."""

"""rota beside the real peers, on the same work."""

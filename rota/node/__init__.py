"""Contains what runs on each host outside Ray: the keeper, its shepherds and their starters."""

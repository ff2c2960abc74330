"""What runs on each host, outside Ray: the keeper and its shepherds."""

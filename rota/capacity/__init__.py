"""What rota asks of Ray: which nodes there are, and what they have."""

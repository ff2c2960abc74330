"""Has one function for each request in `rota.protocol.requests`, grouped by subject."""

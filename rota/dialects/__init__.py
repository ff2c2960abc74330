"""The commands and script headers of other schedulers, translated to rota's requests."""

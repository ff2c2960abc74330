"""rota's settings in the words and layout of `qconf`. Only the standard library is needed."""

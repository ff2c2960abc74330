"""The table of submit options, and the code that reads and checks their values."""

"""qhold."""

from rota.gridengine import holding


def main(words: list[str]) -> int:
    return holding.main("qhold", words)

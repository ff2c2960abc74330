"""qrls."""

from rota.dialects.gridengine import hold_release


def main(words: list[str]) -> int:
    return hold_release.main("qrls", words)

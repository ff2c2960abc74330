"""qlogin."""

from rota.dialects.gridengine.commands import qrsh


def main(words: list[str]) -> int:
    return qrsh.main(words, "qlogin")

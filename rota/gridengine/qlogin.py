"""qlogin."""

from rota.gridengine import qrsh


def main(words: list[str]) -> int:
    return qrsh.main(words, "qlogin")

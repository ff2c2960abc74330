"""Makes users' text safe to print on a terminal."""


def printable(text: str) -> str:
    """Shows control characters as escapes, so that the terminal does not act on them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def all_printable(texts: list[str]) -> list[str]:
    """Applies `printable` to each text, after one quick check of them all."""
    return texts if "".join(texts).isprintable() else list(map(printable, texts))

"""Matches search words against names, for the web page and `rota top`."""

import unicodedata


def fold(text: str) -> str:
    """Normalizes text, so that letter case and Unicode's equivalent forms make no difference."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Turkish pairs its dotted and dotless i with other capitals than the other languages do.
    folded = folded.replace("i\N{COMBINING DOT ABOVE}", "i")
    return folded.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")


def search_words(search: str) -> list[str]:
    return list(dict.fromkeys(fold(search).split()))


def has_words(text: str, words: list[str]) -> bool:
    folded = fold(text)
    return all(word in folded for word in words)

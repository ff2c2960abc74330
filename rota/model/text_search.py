"""How the page and `rota top` compare what a user searches for with names."""

import unicodedata


def fold(text: str) -> str:
    """The same text for every letter case, and for every way in which Unicode can encode it."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Turkish pairs its dotted and dotless i with other capitals than the other languages do.
    return folded.replace("i\N{COMBINING DOT ABOVE}", "i").replace(
        "\N{LATIN SMALL LETTER DOTLESS I}", "i"
    )


def search_words(search: str) -> list[str]:
    return list(dict.fromkeys(fold(search).split()))


def has_words(text: str, words: list[str]) -> bool:
    folded = fold(text)
    return all(word in folded for word in words)

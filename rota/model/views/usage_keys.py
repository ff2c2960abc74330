"""Names the keys that `rota usage` groups by, and the fields that they have in its rows."""

from collections.abc import Sequence

from rota.model.errors import Invalid, did_you_mean

KEYS = ("user", "project", "queue", "gpu_type", "day")


def read_key(word: str) -> str:
    if (key := word.lower().replace("-", "_")) not in KEYS:
        raise Invalid(f'usage cannot be grouped by "{word:.40}"{did_you_mean(key, KEYS)}')
    return key


def key_fields(by: Sequence[str]) -> Sequence[str]:
    """Returns the fields that say what a row stands for. `name` has all its keys as one text."""
    is_only_a_name = len(by) == 1 and by[0] in ("user", "project", "queue")
    return ("name",) if is_only_a_name else ("name", *by)

"""Decides who may use a queue that lists no users. `qconf` needs this, so it imports no msgspec."""


def default_users(has_subordinates: bool, operators: tuple[str, ...]) -> tuple[str, ...]:
    """A queue that suspends other people's jobs is for operators. Any other is for everybody."""
    return operators if has_subordinates else ("*",)

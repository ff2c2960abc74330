"""Defines the error of a message that has not reached its receiver."""


class SendFailed(Exception):
    """Every user can read its text in `rota status`, so that never has a URL or an address."""

    def __init__(self, why: str, *, affects_all: bool) -> None:
        """With `affects_all`, the receiver would not take any other message either."""
        super().__init__(why)
        self.affects_all = affects_all

"""Defines the errors that end a Grid Engine command."""

from rota.model.errors import Invalid


class CommandError(Invalid):
    """An error in Grid Engine's own words, with the exit status that Grid Engine gives it."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status

    def reported_by(self, command: str) -> "CommandError":
        """Grid Engine names the command before a bad option (status 2) or a bad value (7)."""
        return CommandError(f"{command}: {self}", self.status) if self.status in (2, 7) else self


class JobRejected(CommandError):
    """The options are well formed, but no job can be made of them. `advice` is rota's addition."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason}\n{advice}" if advice else reason)
        self.reason, self.advice = reason, advice

"""Grid Engine's job options, and what they mean to rota."""

from rota.model.errors import Invalid


class Complaint(Invalid):
    """A message in Grid Engine's own words, with the exit status that goes with it."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Rejection(Complaint):
    """The options are well formed, but no job can be made of them. `advice` is rota's own."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason + f"\n{advice}" * bool(advice))
        self.reason, self.advice = reason, advice

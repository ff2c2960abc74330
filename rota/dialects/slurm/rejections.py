"""Puts the reason why a job is refused into the words that Slurm's users and tools look for."""

import re

from rota.dialects.slurm.errors import CommandError

# The first pattern that rota's own message contains gives Slurm's words.
_WORDS = (
    (r"there is no queue", "Invalid partition name specified"),
    (r"there is no host", "Invalid node name specified"),
    (r"there is no (job|task)|--after-each", "Job dependency problem"),
    (r"reservation", "Requested reservation is invalid"),
    (r"at most --time", "Requested time limit is invalid (missing or exceeds some limit)"),
    (r"project", "Invalid account or account/partition combination specified"),
    (r"not open to|operator", "Access/permission denied"),
    (r"needs features=", "Invalid feature specification"),
    (r"could ever run|allows at most", "Requested node configuration is not available"),
    (r"unfinished|queue is full", "Job violates accounting/QOS policy (job submit limit)"),
)
_OPTIONS = {
    "--memory": "--mem", "--queue": "--partition", "--hosts": "--nodes", "--project": "--account",
    "--after-each": "aftercorr", "--priority": "--nice",
}  # fmt: skip


class JobRejected(CommandError):
    """The options are well formed, but no job can be made of them. `cause` is rota's addition."""

    def __init__(self, words: str, cause: str) -> None:
        super().__init__(f"{words}: {cause}")
        self.words, self.cause = words, cause

    @classmethod
    def of(cls, refusal: Exception) -> "JobRejected":
        text = str(refusal)
        found = (words for pattern, words in _WORDS if re.search(pattern, text))
        return cls(next(found, "Invalid job specification"), in_slurm_terms(text))

    def after(self, heading: str) -> CommandError:
        return CommandError(f"{self.cause}\n{heading}: {self.words}")


def in_slurm_terms(text: str) -> str:
    return re.sub(r"--[a-z-]+", lambda found: _OPTIONS.get(found[0], found[0]), text)

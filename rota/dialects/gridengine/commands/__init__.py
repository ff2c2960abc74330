"""Holds one module for each Grid Engine command. Its `main` takes the command's arguments."""

ENTRY = "rota.gridengine.entry"
COMMANDS = (
    "qsub", "qstat", "qdel", "qhold", "qrls", "qalter", "qresub", "qmod", "qacct", "qhost",
    "qselect", "qquota", "qrsub", "qrstat", "qrdel", "qconf", "qrsh", "qlogin",
)  # fmt: skip
# These are variants of another command, whose `main` also takes the variant's name.
_VARIANTS = {"qrls": "qhold", "qlogin": "qrsh"}


def run_command(name: str, words: list[str]) -> int:
    module = __import__(f"{__name__}.{_VARIANTS.get(name, name)}", fromlist=["main"])
    status: int = module.main(words, name) if name in _VARIANTS else module.main(words)
    return status

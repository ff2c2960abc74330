"""One module for each Grid Engine command. Its `main` takes the command's arguments."""

COMMANDS = (
    "qsub", "qstat", "qdel", "qhold", "qrls", "qalter", "qresub", "qmod", "qacct", "qhost",
    "qselect", "qquota", "qrsub", "qrstat", "qrdel", "qconf", "qrsh", "qlogin",
)  # fmt: skip

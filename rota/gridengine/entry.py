"""What each q* command runs: the module of its name, whose `main` takes the command's words."""

from __future__ import annotations

import os
import sys

from rota.model.errors import RotaError, Unreachable

COMMANDS = (
    "qsub", "qstat", "qdel", "qhold", "qrls", "qalter", "qresub", "qmod", "qacct", "qhost",
    "qselect", "qquota", "qrsub", "qrstat", "qrdel", "qconf",
)  # fmt: skip


class Complaint(RotaError):
    """A message in Grid Engine's own words, which goes to stderr as it is."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def complain(text: str) -> None:
    from rota.views.text import printable

    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def run(name: str) -> int:
    try:
        status: int = __import__(f"rota.gridengine.{name}", fromlist=["main"]).main(sys.argv[1:])
        sys.stdout.flush()
    except Complaint as error:
        complain(str(error))
        return error.status
    except RotaError as error:
        contact = "unable to contact the scheduler: " * isinstance(error, Unreachable)
        complain(f"error: {contact}{error}")
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        complain(f"error: {error.filename or 'input or output'}: {error.strerror}")
        return 1
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":  # python -m rota.gridengine.entry COMMAND ...
    from rota.gridengine import entry

    raise SystemExit(entry.run(sys.argv.pop(1)))

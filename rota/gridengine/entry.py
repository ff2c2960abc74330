"""What each q* command runs: the module of its name, whose `main` takes the command's words."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from io import TextIOWrapper

from rota.client.gridengine import Complaint as Complaint
from rota.model.errors import RotaError, Unreachable

COMMANDS = (
    "qsub", "qstat", "qdel", "qhold", "qrls", "qalter", "qresub", "qmod", "qacct", "qhost",
    "qselect", "qquota", "qrsub", "qrstat", "qrdel", "qconf", "qrsh", "qlogin",
)  # fmt: skip


def usage(command: str) -> str:
    from rota import __version__
    from rota.gridengine.synopses import SYNOPSES

    return f"SGE 8.1.9 (rota {__version__})\nusage: {command} [options]\n{SYNOPSES[command]}"


def print_help(command: str) -> int:
    print(usage(command))
    return 0


def complain(text: str) -> None:
    from rota.views.text import printable

    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def run(name: str) -> int:
    gc.set_threshold(100_000)  # a long listing makes many objects, and no cycles
    atexit.register(gc.freeze)  # the collections at exit would be an eighth of a short command
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's name may be in any script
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
    raise SystemExit(run(sys.argv.pop(1)))

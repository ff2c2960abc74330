"""The entry point of `qsub`, `qstat` and the other Grid Engine commands.

`rota gridengine link` writes this module's path into programs in users' folders, so the module
cannot move into `rota.dialects.gridengine`, where everything else of Grid Engine is.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
from io import TextIOWrapper

from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import complain
from rota.model.errors import RotaError, Unreachable


def run(name: str) -> int:
    gc.set_threshold(100_000)  # a long listing makes many objects, and no cycles
    atexit.register(gc.freeze)  # the collections at exit would be an eighth of a short command
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's name may be in any script
    try:
        command = __import__(f"rota.dialects.gridengine.commands.{name}", fromlist=["main"])
        status: int = command.main(sys.argv[1:])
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

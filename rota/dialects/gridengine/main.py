"""Runs `qsub`, `qstat` or another Grid Engine command, and turns its errors into an exit status."""

import sys

from rota.dialects.gridengine.commands import run_command
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.usage_and_warnings import print_error
from rota.dialects.short_command import discard_output, prepare_process
from rota.model.errors import RotaError, Unreachable


def main(name: str) -> int:
    prepare_process()
    try:
        status = run_command(name, sys.argv[1:])
        sys.stdout.flush()
    except CommandError as error:
        print_error(str(error))
        return error.status
    except RotaError as error:
        prefix = "unable to contact the scheduler: " if isinstance(error, Unreachable) else ""
        print_error(f"error: {prefix}{error}")
        return 1
    except BrokenPipeError:
        discard_output()
        return 0
    except OSError as error:
        print_error(f"error: {error.filename or 'input or output'}: {error.strerror}")
        return 1
    except KeyboardInterrupt:
        return 130
    return status

"""Runs `sbatch`, `squeue` or another Slurm command, and turns its errors into an exit status."""

import sys

from rota.dialects.short_command import discard_output, prepare_process
from rota.dialects.slurm.errors import CommandError, print_error, print_line
from rota.model.errors import RotaError, Unreachable


def main(name: str) -> int:
    prepare_process()
    try:
        module = __import__(f"rota.dialects.slurm.commands.{name}", fromlist=["main"])
        status: int = module.main(sys.argv[1:])
        if sys.stdout is not None:
            sys.stdout.flush()
    except CommandError as error:
        if error.is_verbatim:
            print_line(str(error))
        else:
            print_error(name, str(error))
        return error.status
    except RotaError as error:
        prefix = "Unable to contact slurm controller: " if isinstance(error, Unreachable) else ""
        print_error(name, f"{prefix}{error}")
        return 1
    except BrokenPipeError:
        discard_output()
        return 0
    except OSError as error:
        print_error(name, f"{error.filename or 'input or output'}: {error.strerror}")
        return 1
    except KeyboardInterrupt:
        return 130
    return status

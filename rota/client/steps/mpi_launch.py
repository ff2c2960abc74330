"""Starts the ranks of an MPI program through `mpirun`, by which they find each other.

Started one by one, Open MPI's ranks abort, and each of MPICH's takes itself for the only one.
"""

import os
import re
from collections.abc import Mapping

_SEARCHED_BYTES = 1 << 22  # The names of a program's libraries are near its start.
_MPI_LIBRARY = rb"\0libmpi(ch|fort|cxx|_mpifh|_usempi\w*)?\.so[.0-9]*\0"

# The step has chosen the hosts and holds the CPUs, so Open MPI must not go by any other list.
VARIABLES = {
    "OMPI_MCA_ras": "^slurm,tm,lsf,gridengine",
    "PRTE_MCA_ras": "^slurm,pbs,lsf,gridengine",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
RANK = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"
LOCAL_RANK = "${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID}"


def find_program(name: str, folder: str, variables: Mapping[str, str]) -> str | None:
    folders = [""] if "/" in name else os.get_exec_path(variables)
    paths = (os.path.join(folder, each, name) for each in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def is_mpi_program(path: str | None) -> bool:
    try:
        with open(path or os.devnull, "rb") as file:
            is_compiled = file.read(4) == b"\x7fELF"
            return is_compiled and re.search(_MPI_LIBRARY, file.read(_SEARCHED_BYTES)) is not None
    except OSError:
        return False


def command(words: list[str], ranks_by_host: Mapping[str, int], exports: str) -> list[str]:
    """`exports` has the assignments, in the shell's syntax, of the variables of each rank."""
    hosts = ",".join(f"{host}:{count}" for host, count in ranks_by_host.items())
    size = str(sum(ranks_by_host.values()))
    wrapper = ["/bin/sh", "-c", f'export {exports}; exec "$@"', "sh"]
    return ["mpirun", "-np", size, "-host", hosts, *wrapper, *words]

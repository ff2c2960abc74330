"""Sets the variables by which `mpirun` finds a task's hosts, and reaches them without ssh."""

import os
import shlex

from rota.node.atomic_write import write_atomically
from rota.node.kinds.base import Kind, RunSetup
from rota.node.python_commands import python_command
from rota.node.spool import Spool

# Open MPI looks for the agent's first word on every host, and the agent's own path differs there.
_AGENT, _HOSTS = b"/bin/sh {agent}", b"{hosts}"

VARIABLES = {
    # Open MPI 4. By default it binds every job from core 0, and uses qrsh in a qsub job.
    b"OMPI_MCA_plm": b"^slurm,tm,lsf",  # It would pick these if it saw their variables.
    b"OMPI_MCA_plm_rsh_agent": _AGENT,
    b"OMPI_MCA_orte_default_hostfile": _HOSTS,
    b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1",
    b"OMPI_MCA_plm_rsh_disable_qrsh": b"1",
    b"OMPI_MCA_orte_keep_fqdn_hostnames": b"1",
    b"OMPI_MCA_hwloc_base_binding_policy": b"none",
    # Open MPI 5
    b"PRTE_MCA_plm": b"^slurm,tm,lsf",
    b"PRTE_MCA_plm_ssh_agent": _AGENT,
    b"PRTE_MCA_prte_default_hostfile": _HOSTS,
    b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1",
    b"PRTE_MCA_plm_ssh_disable_qrsh": b"1",
    b"PRTE_MCA_prte_keep_fqdn_hostnames": b"1",
    b"PRTE_MCA_hwloc_default_binding_policy": b"none",
    # MPICH
    b"HYDRA_LAUNCHER": b"rsh",
    b"HYDRA_LAUNCHER_EXEC": b"{agent}",
    b"HYDRA_HOST_FILE": b"{machines}",
}


class Mpi(Kind[bool]):
    on_every_host = True

    def configure(self, setup: RunSetup) -> None:
        order, variables = self.order, setup.run["variables"]
        machines = "".join(f"{each.host}:{each.resources.slots}\n" for each in order.grants)
        setup.run["files"]["hydra_hosts"] = machines.encode()
        values = {
            b"{agent}": (agent := _agent(setup.spool)),
            _AGENT: b"/bin/sh " + agent,
            _HOSTS: variables[b"ROTA_HOST_FILE"],
            b"{machines}": os.fsencode(f"{self.input.scratch}/hydra_hosts"),
        }
        for name in VARIABLES.keys() - setup.submitted_variables:  # A dialect may have set some.
            variables.setdefault(name, values.get(VARIABLES[name], VARIABLES[name]))
        variables |= {b"ROTA_ATTEMPT": b"%d" % order.attempt, b"ROTA_RANK": b"%d" % order.rank}


def _agent(spool: Spool) -> bytes:
    """Writes the ssh stand-in to the spool, which allows exec. Returns a path without spaces."""
    path = spool.runtime / "spool" / "rota-agent"
    line = shlex.join(python_command("rota.protocol.remote_exec", "as_rsh"))
    script = os.fsencode(f'#!/bin/sh\nexec {line} "$@"\n')
    if not path.exists() or path.read_bytes() != script:
        write_atomically(path, [script], mode=0o755)
    return os.fsencode(path)

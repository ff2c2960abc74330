"""Builds the environment of a rank from the caller's variables and those of its host."""

from __future__ import annotations

import os

from rota.model.jobs.reserved_variables import is_reserved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.steps.messages import Plan, RankPlan

_THREADS = "OMP_NUM_THREADS"
_KEEPS_THREADS = "ROTA_STEP_KEEPS_THREADS"  # A job that sets that variable itself has this one.
_MPI_PREFIXES = ("OMPI_MCA_", "PRTE_MCA_", "HYDRA_")  # Some of these name files on the host.


def of_step(plan: Plan) -> dict[str, str]:
    """This process has the variables that its task has on this host."""
    given, own = plan["variables"], os.environ
    variables = {name: value for name, value in given.items() if not is_reserved(name)}
    for name, value in own.items():
        is_for_mpi = name.startswith(_MPI_PREFIXES) and ("/" in value or name not in given)
        if is_reserved(name) or is_for_mpi:
            variables[name] = value
    callers_scratch = os.path.dirname(given.get("ROTA_HOST_FILE", ""))
    if callers_scratch and not given.get("TMPDIR", callers_scratch).startswith(callers_scratch):
        variables["TMPDIR"] = given["TMPDIR"]  # The job's script has chosen its own.
    is_rotas = given.get(_THREADS) == given.get("ROTA_CPUS") and _KEEPS_THREADS not in given
    if is_rotas or _THREADS not in given:
        threads = plan["threads"] or int(own["ROTA_CPUS"]) // len(plan["ranks"])
        variables[_THREADS] = str(max(threads, 1))
    return variables


def of_rank(variables: dict[str, str], rank: RankPlan) -> dict[str, str]:
    return variables | rank["variables"] | _gpu_variables(variables, rank["gpus"])


def _gpu_variables(variables: dict[str, str], positions: list[int]) -> dict[str, str]:
    if not positions:
        return {}
    is_amd = "ROCR_VISIBLE_DEVICES" in variables
    selector = "ROCR_VISIBLE_DEVICES" if is_amd else "CUDA_VISIBLE_DEVICES"
    names = variables.get(selector, "").split(",")
    if max(positions) >= len(names):
        raise ValueError(f"{selector} was changed, so the step cannot be given its own GPUs")
    narrowed = {selector: ",".join(names[at] for at in positions), "ROTA_GPUS": str(len(positions))}
    if is_amd:  # These two count the cards that ROCR's variable leaves.
        numbers = ",".join(map(str, range(len(positions))))
        narrowed |= {"HIP_VISIBLE_DEVICES": numbers, "CUDA_VISIBLE_DEVICES": numbers}
    return narrowed

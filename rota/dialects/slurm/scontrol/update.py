"""`scontrol update` changes a job, or the state of nodes or of a partition."""

from collections.abc import Callable, Iterable
from functools import partial

from rota.dialects.slurm import Fields, host_lists, reservations
from rota.dialects.slurm.errors import CommandError, print_warnings
from rota.dialects.slurm.job_ids import SlurmId, split_ids
from rota.dialects.slurm.options import dependencies, values
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.resources import resource_options
from rota.dialects.slurm.output.job_requests import is_feature
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.rejections import in_slurm_terms
from rota.dialects.slurm.scontrol import job_actions
from rota.model.errors import Invalid, Refused
from rota.protocol.connection import GatewayClient

_WHILE_RUNNING = {"name", "comment", "project", "time"}
_ALIASES = {
    "job": "jobid", "name": "jobname", "eligibletime": "starttime", "nodelist": "reqnodelist",
    "node": "nodename", "trespernode": "gres",
}  # fmt: skip
# For each state, these say whether it stops new jobs from starting there.
_NODE_STATES = {"drain": True, "resume": False, "undrain": False, "idle": False}
_PARTITION_STATES = {"down": True, "up": False}


def update(gateway: GatewayClient, arguments: list[str]) -> int:
    pairs = _pairs(arguments)
    if "jobid" in pairs:
        return _update_jobs(gateway, split_ids([pairs.pop("jobid")]), pairs)
    if "nodename" in pairs:
        nodes = host_lists.expand(pairs.pop("nodename"))
        reason = pairs.pop("reason", "")
        is_on = _state(pairs, _NODE_STATES)
        if is_on and not reason:
            raise CommandError("You must specify a reason when DOWNING or DRAINING a node.")
        patterns = ["*" if node.upper() == "ALL" else node for node in nodes]
        gateway.change("operate", kind="drained", is_on=is_on, patterns=patterns, reason=reason)
        return 0
    if "jobname" in pairs:
        return _update_jobs(gateway, job_actions.jobs_named(gateway, pairs.pop("jobname")), pairs)
    if name := pairs.pop("partitionname", None) or pairs.pop("partition", None):
        is_on = _state(pairs, _PARTITION_STATES)
        gateway.change("operate", kind="disabled", is_on=is_on, patterns=[name])
        return 0
    raise CommandError("No valid entity in update command; give JobId, NodeName or PartitionName")


def _pairs(arguments: list[str]) -> dict[str, str]:
    """Keys get small letters. `TimeLimit+=5` becomes `timelimit` with the value `+5`."""
    if len(arguments) > 1 and "=" not in arguments[0] + arguments[1]:  # as in `update job 12`
        arguments = [f"{arguments[0]}={arguments[1]}", *arguments[2:]]
    pairs = {}
    for word in arguments:
        key, equals, value = word.partition("=")
        if not equals:
            raise CommandError(f"Invalid input: {word}\nRequest aborted", is_verbatim=True)
        name = key.lower().rstrip("+-")
        if name != key.lower() and name != "timelimit":
            raise _unsupported(word)
        pairs[_ALIASES.get(name, name)] = key[len(name) :] + value
    return pairs


def _unsupported(word: str, known: Iterable[str] = ()) -> CommandError:
    hint = f"\nrota can change {', '.join(known)}" if known else ""
    text = f"Update of this parameter is not supported: {word}{hint}\nRequest aborted"
    return CommandError(text, is_verbatim=True)


def _state(pairs: dict[str, str], known: dict[str, bool]) -> bool:
    choices = [f"State={state.upper()}" for state in known]
    state = pairs.pop("state", "")
    for key, value in pairs.items():
        raise _unsupported(f"{key}={value}", choices)
    if state.lower() not in known:
        raise _unsupported(f"State={state}", choices)
    return known[state.lower()]


def _time_limit(text: str, row: JobRow) -> Fields:
    if text[:1] not in ("+", "-") or text == "-1":
        return {"time": values.time_limit(text)}
    if (limit := row.request.get("time_limit")) is None:
        raise Invalid("the job has no time limit to add to or take from")
    limit += (values.time_limit(text[1:]) or 0) * (1 if text[0] == "+" else -1)
    if limit <= 0:
        raise Invalid("that would leave the job no time")
    return {"time": limit}


def _nice(text: str, row: JobRow) -> Fields:
    amount = values.count(text.removeprefix("-") or "100", least=0)
    return {"priority": min(amount, 1024) if text.startswith("-") else -min(amount, 1023)}


def _memory(option: str, text: str, row: JobRow) -> Fields:
    amount = values.megabytes(text) * values.MEGABYTE
    return {"memory": None, "slot_memory": None} | {option: amount or None}


def _gres(text: str, row: JobRow) -> Fields:
    (name, kind, count), *others = values.typed_counts(text or "gpu:0")
    if name != "gpu" or others:
        raise Invalid("rota can change only the GPUs, as in Gres=gpu:2")
    if count and row.request.get("ranks", {}).get("is_spread"):
        raise Invalid("the job has no number of nodes; submit it again with GPUs")
    return {"gpus": count or None, "gpu_type": kind}


_JOB_OPTIONS: dict[str, Callable[[str, JobRow], Fields]] = {
    "Account": lambda text, row: {"project": text or None},
    "ArrayTaskThrottle": lambda text, row: {"max_running": values.count(text, least=0) or None},
    "Comment": lambda text, row: {"comment": text or None},
    "ExcNodeList": lambda text, row: {"exclude_host": host_lists.expand(text) or None},
    "Gres": _gres,
    "JobName": lambda text, row: {"name": text},
    "MinMemoryCPU": partial(_memory, "slot_memory"),
    "MinMemoryNode": partial(_memory, "memory"),
    "Nice": _nice,
    "Partition": lambda text, row: {"queue": text or None},
    "ReqNodeList": lambda text, row: {"host": host_lists.expand(text) or None},
    "StartTime": lambda text, row: {"at": values.moment(text)},
    "TimeLimit": _time_limit,
}
_JOB_KEYS = sorted([*_JOB_OPTIONS, "Dependency", "Features", "ReservationName"])


def _update_jobs(gateway: GatewayClient, texts: list[str], pairs: dict[str, str]) -> int:
    changes = {}
    for key, value in pairs.items():
        names = [name for name in _JOB_KEYS if name.lower().startswith(key)]
        if len(names) != 1:
            raise _unsupported(f"{key}={value}", _JOB_KEYS)
        changes[names[0]] = value
    if not changes or not texts:
        raise CommandError("No changes specified" if texts else "No job id specified")
    return job_actions.for_each_job(gateway, texts, partial(_update_job, gateway, changes))


def _update_job(
    gateway: GatewayClient, changes: dict[str, str], named: SlurmId, rows: list[JobRow]
) -> None:
    if named.tasks is not None:
        raise Refused(f"Not supported (rota changes all tasks of JobId={named.job} together)")
    options: Fields = {}
    fields: Fields = {}
    for key, text in changes.items():
        try:
            if key == "Dependency":
                fields["dependencies"] = _dependencies(gateway, text, rows[0])
            elif key == "Features":
                options["resource"] = _resources_with_features(gateway, text, rows[0])
            elif key == "ReservationName":
                options["reservation"] = _reservation(gateway, text)
            else:
                options |= _JOB_OPTIONS[key](text, rows[0])
        except Invalid as error:
            raise Invalid(f"Invalid {key} value ({error})") from None
    needs_pending = fields or options.keys() - _WHILE_RUNNING
    if needs_pending and all(row.has_started for row in rows):
        what = "rota can change only TimeLimit, JobName, Comment and Account once it runs"
        raise Refused(f"Job is no longer pending execution ({what})")
    fields["running_too"] = "time" in options and not needs_pending
    reply = job_actions.change(gateway, "alter", named.rota_ids, options=options, **fields)
    print_warnings("scontrol", map(in_slurm_terms, reply["notes"]))


def _dependencies(gateway: GatewayClient, text: str, row: JobRow) -> Fields:
    options = dependencies.dependency_options(text, gateway)
    if options.pop("one_at_a_time", False) != row.job.get("one_at_a_time", False):
        raise Invalid("rota cannot add or remove singleton")
    return {name: [] for name in (*dependencies.TYPES.values(), "after_each_end")} | options


def _resources_with_features(gateway: GatewayClient, text: str, row: JobRow) -> list[object]:
    given = GivenOptions("sbatch")
    given.add([("constraint", text)])
    features = resource_options(given, gateway.query("site_info")).get("resource", [])
    return [*(pair for pair in row.request.get("wants", ()) if not is_feature(*pair)), *features]


def _reservation(gateway: GatewayClient, text: str) -> int:
    if text and not (found := reservations.find_ids(gateway, [text])):
        raise Invalid(f'there is no reservation "{text}"')
    return min(found or ()) if text else 0

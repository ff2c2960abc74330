"""`squeue` lists the jobs that wait or run, or their steps."""

from collections.abc import Iterator

from rota.client.cluster import Cluster
from rota.dialects.slurm import reservations
from rota.dialects.slurm.command_line import CommandLine, split_list
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.job_ids import SlurmId, find_ids, split_ids
from rota.dialects.slurm.output import job_rows, queue_fields, states
from rota.dialects.slurm.output.format_strings import Format
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.output.step_rows import running_steps
from rota.protocol.connection import GatewayClient

_OPTIONS = """
    account/A= all/a array/r clusters/M= Format/O= format/o= hide iterate/i= jobs/j? licenses/L=
    local long/l me name/n= noconvert nodelist/w= noheader/h partition/p= priority/P
    reservation/R= sort/S= start states/t= steps/s? user/u=
"""
_ALIASES = {
    "accounts": "account", "users": "user", "partitions": "partition", "names": "name",
    "nodes": "nodelist", "node": "nodelist", "cluster": "clusters", "job": "jobs", "step": "steps",
}  # fmt: skip
_VARIABLES = {
    "ACCOUNT": "account", "ARRAY": "array", "LICENSES": "licenses", "NAMES": "name",
    "PARTITION": "partition", "PRIORITY": "priority", "SORT": "sort", "STATES": "states",
    "USERS": "user",
}  # fmt: skip
_FORMATS = {
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
}
_MOST_ESTIMATES = 20  # Each makes the scheduler try out a schedule.


def main(words: list[str]) -> int:
    given = CommandLine(
        "squeue [OPTION...]",
        words,
        _OPTIONS,
        tuning="array-unique federation sibling verbose/v",
        refused="json qos/q= yaml",
        aliases=_ALIASES,
    )
    if given.has_answered_help():
        return 0
    given.add_variables("SQUEUE_", _VARIABLES)
    texts = given.get("jobs", "") or given.get("steps", "")
    if given.operands and not texts and given.keys() & {"jobs", "steps"}:
        texts = given.operands.pop(0)
    given.refuse_operands()
    gateway = Cluster().gateway
    ids = find_ids(gateway, split_ids([texts])) or None
    show = _show_steps if "steps" in given else _show_jobs
    return given.repeat(lambda: show(gateway, given, ids))


def _show_jobs(gateway: GatewayClient, given: CommandLine, ids: list[SlurmId] | None) -> None:
    style = "start" if "start" in given else "long" if "long" in given else ""
    layout = Format(queue_fields.job_fields("M" if "noconvert" in given else None), "job")
    layout.choose(given, _FORMATS[style], is_default_asked_for=bool(style))
    order = given.get("sort") or ("S" if "start" in given else "P,t,-p")
    detailed = layout.uses(queue_fields.NEED_DETAILS) or "licenses" in given
    rows = list(_select(gateway, given, ids, detailed=detailed, ranked=True, grouped=True))
    if "array" in given:
        rows = [task for row in rows for task in row.each_task()]
    if "priority" in given:
        rows = [each for row in rows for each in row.in_each_partition()]

    rows.sort(key=lambda row: row.order)
    if layout.uses(queue_fields.NEED_EXPECTED_START) or "S" in order:
        layout.sort(rows, "-p")
        job_rows.add_expected_starts(gateway, rows, _MOST_ESTIMATES if "start" in given else 0)
    layout.sort(rows, order)
    layout.print(rows, with_heading="noheader" not in given)


def _show_steps(gateway: GatewayClient, given: CommandLine, ids: list[SlurmId] | None) -> None:
    layout = Format(queue_fields.step_fields(), "job step")
    layout.choose(given, _FORMATS["steps"], is_default_asked_for=True)
    steps = running_steps(_select(gateway, given, ids, detailed=True, steps=True), ids)
    layout.sort(steps, given.get("sort") or "P,i")
    layout.print(steps, with_heading="noheader" not in given)


def _select(
    gateway: GatewayClient, given: CommandLine, ids: list[SlurmId] | None, **query: object
) -> Iterator[JobRow]:
    default = {"PENDING"} if "start" in given else states.UNFINISHED
    wanted = states.parse_states(given.values_of("states")) or default
    partitions, licences = set(given.values_of("partition")), set(given.values_of("licenses"))
    hosts, names = given.hosts("nodelist"), given.values_of("reservation")
    reservation_ids = reservations.find_ids(gateway, names)

    query |= {"users": given.users(), "names": given.values_of("name")}
    query |= {"projects": given.values_of("account")}
    if not wanted <= states.UNFINISHED:
        query["ended_after"] = job_rows.recently()
    rows = list(job_rows.fetch(gateway, ids, **query))
    # Scripts learn from this error that a job has ended. Slurm gives it only for a single id.
    if not rows and ids and len(ids) == 1 and not _is_known(gateway, ids[0]):
        raise CommandError("slurm_load_jobs error: Invalid job id specified", is_verbatim=True)
    for row in rows:
        is_licensed = not licences or not licences.isdisjoint(_licences(row))
        is_wanted = row.slurm_state in wanted and is_licensed
        if is_wanted and row.is_within(partitions, hosts, reservation_ids):
            yield row


def _is_known(gateway: GatewayClient, named: SlurmId) -> bool:
    """An array is known for as long as any of its tasks is."""
    query = {"ids": [named.job], "ended_after": job_rows.recently()}
    return named.exists and bool(gateway.query("attempts", **query)["jobs"])


def _licences(row: JobRow) -> list[str]:
    return [each.partition(":")[0] for each in split_list(row.option("licenses") or "")]

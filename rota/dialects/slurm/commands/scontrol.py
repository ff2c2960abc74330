"""`scontrol` shows and changes jobs, nodes and partitions."""

from rota.client.cluster import Cluster
from rota.dialects.slurm.command_line import CommandLine
from rota.dialects.slurm.errors import CommandError, print_version

_OPTIONS = "all/a clusters/M= details/d help/h hide local oneliner/o quiet/Q"
_JOB_ACTIONS = ("hold", "uhold", "release", "requeue", "requeuehold", "suspend", "resume", "top")
_SUBCOMMANDS = ("show", "update", *_JOB_ACTIONS, "ping", "version", "help", "write")
_ELSEWHERE = {  # what rota has in place of these
    "create": "`rota reserve` makes a reservation, and partitions are queues in rota.yaml",
    "delete": "`rota reserve --cancel` ends a reservation, and partitions are queues in rota.yaml",
    "reconfigure": "`rota config apply` puts a new rota.yaml in force",
    "shutdown": "`rota stop` stops the cluster",
    "listpids": "`rota show JOB` lists a job's processes",
}
_HELP = """
These subcommands do too:
  show job|step|node|partition|reservation|licenses|config [NAME]
  show hostnames|hostlist|hostlistsorted [LIST]
  update JobId=JOB|NodeName=NODES|PartitionName=NAME KEY=VALUE...
  hold|uhold|release|requeue|requeuehold|suspend|resume|top JOB...
  write batch_script JOB [FILE]
  ping
"""


def main(words: list[str]) -> int:
    given = CommandLine(
        "scontrol [OPTION...] SUBCOMMAND [ARG...]",
        words,
        _OPTIONS,
        tuning="federation future/F sibling verbose/v",
        refused="json uid/u= yaml",
        aliases={"cluster": "clusters"},
    )
    if given.has_answered_help(_HELP):
        return 0
    if not given.operands:
        raise CommandError("rota's scontrol is not interactive; `scontrol help` lists what it does")
    word, *arguments = given.operands
    if word.lower() in _ELSEWHERE:
        raise CommandError(f"{word} is refused: {_ELSEWHERE[word.lower()]}")
    found = [name for name in _SUBCOMMANDS if name.startswith(word.lower())]
    if word.lower() not in found and len(found) != 1:
        raise CommandError(f"invalid keyword: {word}", is_verbatim=True)
    return _run(word.lower() if len(found) > 1 else found[0], arguments, given)


def _run(name: str, arguments: list[str], given: CommandLine) -> int:
    """Each subcommand imports only what it needs, since job scripts call some of them often."""
    if name == "version":
        return print_version()
    if name == "help":
        return main(["--help"])
    if name == "show":
        from rota.dialects.slurm.scontrol import show

        return show.show(arguments, given)
    gateway = Cluster().gateway
    if name == "update":
        from rota.dialects.slurm.scontrol import update

        return update.update(gateway, arguments)
    if name == "ping":
        print(f"Slurmctld(primary) at {gateway.query('status')['head']} is UP")
        return 0
    from rota.dialects.slurm.scontrol import job_actions

    if name == "write":
        return job_actions.write_script(gateway, arguments)
    return job_actions.act(gateway, name, arguments)

"""`sinfo` lists partitions and the states of their nodes."""

from rota.client.cluster import Cluster
from rota.dialects.slurm import host_lists, reservations
from rota.dialects.slurm.command_line import CommandLine
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.output import node_fields, nodes, units
from rota.dialects.slurm.output.format_strings import Format
from rota.dialects.slurm.output.node_fields import SHORT_STATES, NodeGroup
from rota.dialects.slurm.output.nodes import Node, Partition
from rota.model.terminal_text import printable
from rota.protocol.connection import GatewayClient

_OPTIONS = """
    all/a clusters/M= dead/d exact/e Format/O= format/o= hide iterate/i= list-reasons/R local
    long/l noconvert Node/N nodes/n= noheader/h partition/p= reservation/T responding/r sort/S=
    states/t= summarize/s
"""
# Each style has a short and a long format.
_FORMATS = {
    "summarize": ("%#P %.5a %.10l %.16F %N",) * 2,
    "Node": ("%#N %.6D %.#P %6t", "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    "": ("%#P %.5a %.10l %.6D %.6t %N", "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
}
_STATE_FILTERS = {name: {state} for state, short in SHORT_STATES.items() for name in (state, short)}
_STATE_FILTERS |= {"drain": {"drained", "draining"}, "all": set(SHORT_STATES)}
_STATE_FILTERS |= {"no_respond": {"down"}, "alloc": {"allocated", "mixed"}}
_STATE_FILTERS["allocated"] = _STATE_FILTERS["alloc"]
_NEVER = """
    cloud future futr maint npc perfctrs planned power_down power_up powered_down powering_down
    powering_up reboot_issued reboot_requested reserved resv unk unknown
"""


def main(words: list[str]) -> int:
    given = CommandLine(
        "sinfo [OPTION...]",
        words,
        _OPTIONS,
        tuning="federation future/F verbose/v",
        refused="json yaml",
        aliases={"cluster": "clusters", "partitions": "partition"},
    )
    if given.has_answered_help():
        return 0
    given.refuse_operands()
    given.add_variables("SINFO_", {"PARTITION": "partition", "SORT": "sort"})
    gateway, show = Cluster().gateway, _show_reservations if "reservation" in given else _show_nodes
    return given.repeat(lambda: show(gateway, given))


def _show_nodes(gateway: GatewayClient, given: CommandLine) -> None:
    style = next(name for name in _FORMATS if name in given or not name)
    layout = Format(node_fields.node_fields(nodes.queue_settings(gateway)), "node")
    is_styled = bool(style) or "long" in given
    layout.choose(given, _FORMATS[style]["long" in given], is_default_asked_for=is_styled)
    states, hosts, names = _states(given), given.hosts("nodes"), given.values_of("partition")
    is_by_partition = layout.uses(["P", "R"])
    merged = {*node_fields.SUMMED, *(() if "exact" in given else node_fields.RANGED)}
    distinct = [each.field for each in layout.columns if each.field.names[0] not in merged]

    groups: dict[object, NodeGroup] = {}
    members: dict[object, dict[str, Node]] = {}

    def add(partition: Partition, node: Node | None) -> None:
        group = NodeGroup(partition, [node] if node else [])
        key: list[object] = [field.value(group) for field in distinct]
        key += [partition.name, node and node.name] if "Node" in given else []
        groups.setdefault(tuple(key), group)
        members.setdefault(tuple(key), {}).update({node.name: node} if node else {})

    for partition in nodes.fetch(gateway)[1]:
        if names and partition.name not in names:
            continue
        chosen = [node for node in partition.nodes if node.state in states]
        chosen = [node for node in chosen if not hosts or node.name in hosts]
        for node in chosen:
            add(partition, node)
        if not chosen and is_by_partition and "Node" not in given:
            add(partition, None)
    for key, group in groups.items():
        group.nodes = list(members[key].values())

    rows = list(groups.values())
    layout.sort(rows, "N" if "Node" in given else "E" if "list-reasons" in given else "t")
    if is_by_partition and "Node" not in given:
        places = {group.partition.name: None for group in groups.values()}
        rows.sort(key=lambda group: list(places).index(group.partition.name))
    layout.sort(rows, given.get("sort", "").replace("#P", ""))
    layout.print(rows, with_heading="noheader" not in given)


def _states(given: CommandLine) -> set[str]:
    found: set[str] = set()
    for word in (words := given.values_of("states")):
        if word.lower() not in (*_STATE_FILTERS, *_NEVER.split()):
            raise CommandError(f"Invalid node state specified: {word}")
        found |= _STATE_FILTERS.get(word.lower(), set())
    if not words:
        out_of_service = {"down", "fail", "drained", "draining"}
        found = out_of_service if "list-reasons" in given else set(SHORT_STATES)
    if "dead" in given:
        found &= {"down"}
    return found - {"down"} if "responding" in given else found


def _show_reservations(gateway: GatewayClient, given: CommandLine) -> None:
    found = reservations.fetch(gateway)
    if not found:
        print("No reservations in the system")
        return
    width = max(9, *(len(each["name"]) for each in found))
    line = f"{{:{width}}} {{:>8}} {{:>20}} {{:>20}} {{:>12}}  {{}}"
    if "noheader" not in given:
        print(line.format("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"))
    for each in found:
        start, end = each["start"], each["end"]
        state = "ACTIVE" if each["state"] == "active" else "INACTIVE"
        times = units.moment(start), units.moment(end), units.duration(end - start)
        hosts = host_lists.fold(reservations.hosts_of(each))
        print(printable(line.format(each["name"], state, *times, hosts)))

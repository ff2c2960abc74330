"""`qhost` lists the hosts with their load, and optionally their resources, queues and jobs."""

from collections.abc import Iterator

from rota.client.cluster import Cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import NO_VALUE, ONE_VALUE, OPTIONAL_VALUE, read_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import matches_any
from rota.dialects.gridengine.output import queue_instances, xml
from rota.dialects.gridengine.output.formats import rounded_size, timestamp
from rota.dialects.gridengine.output.qstat_rows import Row, build_rows
from rota.dialects.gridengine.usage_and_warnings import usage

_Column = tuple[str, str, int]  # its name in XML, its title and its width

_OPTIONS = dict.fromkeys(("j", "q", "ncb", "xml"), NO_VALUE)
_OPTIONS |= {"F": OPTIONAL_VALUE, "h": ONE_VALUE, "l": ONE_VALUE, "u": ONE_VALUE}
_COLUMNS = (
    ("num_proc", "NCPU", 4), ("m_socket", "NSOC", 4), ("m_core", "NCOR", 4),
    ("m_thread", "NTHR", 4), ("load_avg", "LOAD", 5), ("mem_total", "MEMTOT", 7),
    ("mem_used", "MEMUSE", 7), ("swap_total", "SWAPTO", 7), ("swap_used", "SWAPUS", 7),
)  # fmt: skip
_JOBS_HEADING = (
    "job-ID  prior   name       user         state submit/start at     queue      master ja-task-ID"
)


def main(words: list[str]) -> int:
    options, others = read_options("qhost", words, _OPTIONS)
    hosts: list[Fields] = [{"name": "global", "arch": "-", "values": [], "queues": [], "rows": []}]
    hosts += _selected_hosts(Cluster(), options, others)

    columns = [each for each in _COLUMNS if "ncb" not in options or not each[0].startswith("m_")]
    if "xml" in options:
        print(xml.document("qhost", "qhost/qhost", [_element(host, columns) for host in hosts]))
    else:
        titles = "".join(f" {title:>{width}}" for _, title, width in columns)
        heading = f"{'HOSTNAME':<24}{'ARCH':<12}{titles}"
        lines = [line for host in hosts for line in _lines(host, columns)]
        print(heading, "-" * len(heading), *lines, sep="\n")
    return 0


def _selected_hosts(cluster: Cluster, options: dict[str, str], others: list[str]) -> list[Fields]:
    """Adds to each host the resource `values`, `queues` and job `rows` that the options ask for."""
    hosts = sorted(cluster.hosts(), key=lambda host: host["name"])
    if "h" in options or others:
        patterns = ",".join([options.get("h", ""), *others])
        hosts = [host for host in hosts if "h" in options and matches_any(host["name"], patterns)]
        if not hosts:
            problem = f'can\'t resolve hostname "{patterns.strip(",")}"'
            raise CommandError(f"{usage('qhost')}\nerror: {problem}")
    instances = queue_instances.select(cluster, {"l": options["l"]} if "l" in options else {})
    if "l" in options:
        suitable = {instance["host"] for instance in instances}
        hosts = [host for host in hosts if host["name"] in suitable]

    rows = []
    if "j" in options or "u" in options:
        reply = cluster.gateway.query("tasks", users=options.get("u", "*").split(","), ranked=True)
        rows = [row for row in build_rows(reply, each_task=False) if row.task]
    amounts = cluster.resources() if "F" in options else []
    for host in hosts:
        host["values"], host["queues"] = [], []
        if "F" in options:
            host["values"] = queue_instances.resource_values(host, None, amounts, options["F"])
        if "q" in options:
            host["queues"] = [each for each in instances if each["host"] == host["name"]]
        host["rows"] = list(_rows_on(host["name"], rows))
    return hosts


def _rows_on(host: str, rows: list[Row]) -> Iterator[tuple[Row, str, int, str]]:
    """Yields each task on the host, with its queue instance, slots and role there."""
    for row in rows:
        for position, (instance, slots) in enumerate(row.places):
            if instance.partition("@")[2] == host:
                yield row, instance, slots, "SLAVE" if position else "MASTER"


def _figures(host: Fields) -> dict[str, str]:
    """rota does not count sockets, cores and threads, so those columns have no value."""
    if "cpus" not in host:
        return {}
    figures = {"num_proc": str(host["cpus"])}
    sizes = {"mem_total": host["memory"]}
    if (report := host["load"]) is not None:
        figures["load_avg"] = f"{queue_instances.load_average(host):.2f}"
        sizes["mem_used"] = max(host["memory"] - report["memory_available"], 0)
        sizes |= {"swap_total": report["swap"], "swap_used": report["swap_used"]}
    return figures | {key: rounded_size(size, digits=1) for key, size in sizes.items()}


def _lines(host: Fields, columns: list[_Column]) -> Iterator[str]:
    figures = _figures(host)
    cells = "".join(f" {figures.get(key, '-'):>{width}}" for key, _, width in columns)
    yield f"{host['name']:<23} {host['arch']:<12}{cells}"
    yield from (f"   {level}:{name}={value}" for name, level, value in host["values"])
    for each in host["queues"]:
        slots = f"{each['slots_reserved']}/{each['slots_used']}/{each['slots']}"
        yield f"   {each['queue']:<20} {each['qtype']:<5} {slots:<13} {each['letters']}"
    if host["rows"]:
        yield f"   {_JOBS_HEADING} \n   {'-' * len(_JOBS_HEADING)}"
    for row, instance, slots, role in host["rows"]:
        start = f"{row.job['id']:>10} {row.priority['prior']:.5f} {row.name[:10]:<10} "
        start += f"{row.job['user'][:12]:<12} {row.state:<5} {timestamp(row.since)} "
        yield f"{start}{instance[:10]:<10} {role:<6} {row.tasks or ' ' * 7}"
        yield from [f"{' ' * len(start)}{instance[:10]:<10} SLAVE{' ' * 9}"] * (slots - 1)


def _element(host: Fields, columns: list[_Column]) -> xml.Element:
    figures = {"arch_string": host["arch"]} | {key: "-" for key, _, _ in columns} | _figures(host)
    children = _named_values("hostvalue", figures)
    for name, level, value in host["values"]:
        children.append((f"resourcevalue name='{xml.escape(name)}' dominance='{level}'", value))
    for each in host["queues"]:
        name = xml.escape(each["queue"])
        values = {
            "qtype_string": each["qtype"],
            "slots_used": each["slots_used"],
            "slots": each["slots"],
            "slots_resv": each["slots_reserved"],
            "state_string": each["letters"],
        }
        elements = _named_values(f"queuevalue qname='{name}'", values)
        children.append((f"queue name='{name}'", elements))
    for row, instance, _, role in host["rows"]:
        values = {
            "priority": f"'{row.priority['prior']:f}'",
            "qinstance_name": instance,
            "job_name": row.job["name"],
            "job_owner": row.job["user"],
            "job_state": row.state,
            "start_time": int(row.since),
            "pe_master": role,
            "taskid": row.tasks or None,
        }
        elements = _named_values(f"jobvalue jobid='{row.job['id']}'", values)
        children.append((f"job name='{row.job['id']}'", elements))
    return f"host name='{xml.escape(host['name'])}'", children


def _named_values(tag: str, values: Fields) -> list[xml.Element]:
    return [(f"{tag} name='{name}'", value) for name, value in values.items()]

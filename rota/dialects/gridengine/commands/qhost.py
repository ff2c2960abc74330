"""qhost."""

from __future__ import annotations

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.arguments import MAYBE, NONE, ONE
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import print_help, usage
from rota.dialects.gridengine.output import queue_instances, xml
from rota.dialects.gridengine.output.qstat_rows import Row, rows, stamp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Fields = dict[str, Any]

_OPTIONS = {"F": MAYBE, "h": ONE, "l": ONE, "u": ONE} | dict.fromkeys(
    ("j", "q", "ncb", "xml"), NONE
)
# Each column's name in XML, its title and its width.
_COLUMNS = (
    ("num_proc", "NCPU", 4), ("m_socket", "NSOC", 4), ("m_core", "NCOR", 4),
    ("m_thread", "NTHR", 4), ("load_avg", "LOAD", 5), ("mem_total", "MEMTOT", 7),
    ("mem_used", "MEMUSE", 7), ("swap_total", "SWAPTO", 7), ("swap_used", "SWAPUS", 7),
)  # fmt: skip
_JOBS = "job-ID  prior   name       user         state submit/start at     queue      "
_JOBS += "master ja-task-ID "


def main(words: list[str]) -> int:
    options, others = arguments.read("qhost", words, _OPTIONS)
    if "help" in options:
        return print_help("qhost")
    cluster = Cluster()
    hosts = sorted(cluster.hosts(), key=lambda host: host["name"])
    if "h" in options or others:
        wanted = ",".join([options.get("h", ""), *others])
        hosts = [
            host for host in hosts if "h" in options and arguments.is_among(host["name"], wanted)
        ]
        if not hosts:
            raise Complaint(
                f'{usage("qhost")}\nerror: can\'t resolve hostname "{wanted.strip(",")}"'
            )
    found = queue_instances.selected(cluster, {"l": options["l"]} if "l" in options else {})
    if "l" in options:
        hosts = [host for host in hosts if any(each["host"] == host["name"] for each in found)]

    running = []
    if "j" in options or "u" in options:
        answer = cluster.gateway.ask("tasks", users=options.get("u", "*").split(","), ranked=True)
        running = [row for row in rows(answer, each_task=False) if row.task]
    amounts = cluster.resources() if "F" in options else []
    for host in hosts:
        host["values"] = (
            queue_instances.resource_values(host, None, amounts, options["F"])
            if "F" in options
            else []
        )
        host["queues"] = [each for each in found if each["host"] == host["name"] and "q" in options]
        host["rows"] = [(row, *place) for row in running for place in _places(row, host["name"])]

    columns = [each for each in _COLUMNS if "ncb" not in options or not each[0].startswith("m_")]
    everything = [{"name": "global", "arch": "-", "values": [], "queues": [], "rows": []}, *hosts]
    if "xml" in options:
        print(
            xml.document("qhost", "qhost/qhost", [_element(host, columns) for host in everything])
        )
    else:
        heading = f"{'HOSTNAME':<24}{'ARCH':<12}" + "".join(
            f" {title:>{width}}" for _, title, width in columns
        )
        print(
            heading,
            "-" * len(heading),
            *(line for host in everything for line in _lines(host, columns)),
            sep="\n",
        )
    return 0


def _places(row: Row, host: str) -> Iterator[tuple[str, int, bool]]:
    for position, (name, slots) in enumerate(row.task["places"] if row.task else ()):
        if name.partition("@")[2] == host:
            yield name, slots, not position


def _figures(host: Fields) -> dict[str, str]:
    """rota does not count sockets and cores."""
    if "cpus" not in host:
        return {}
    figures = {"num_proc": str(host["cpus"]), "mem_total": queue_instances.memory(host["memory"])}
    if (report := host["load"]) is not None:
        sizes = {
            "mem_used": max(host["memory"] - report["memory_available"], 0),
            "swap_total": report["swap"],
            "swap_used": report["swap_used"],
        }
        figures |= {key: queue_instances.memory(size) for key, size in sizes.items()}
        figures["load_avg"] = f"{queue_instances.load(host):.2f}"
    return figures


def _lines(host: Fields, columns: list[tuple[str, str, int]]) -> Iterator[str]:
    figures = _figures(host)
    yield f"{host['name']:<23} {host['arch']:<12}" + "".join(
        f" {figures.get(key, '-'):>{width}}" for key, _, width in columns
    )
    yield from (f"   {level}:{name}={value}" for name, level, value in host["values"])
    for each in host["queues"]:
        slots = f"{each['slots_reserved']}/{each['slots_used']}/{each['slots']}"
        yield f"   {each['queue']:<20} {queue_instances.kind(each):<5} {slots:<13} {each['letters']}"
    if host["rows"]:
        yield f"   {_JOBS}\n   {'-' * (len(_JOBS) - 1)}"
    for row, place, slots, is_first in host["rows"]:
        start = f"{row.job['id']:>10} {row.parts['prior']:.5f} {row.name[:10]:<10} "
        start += f"{row.job['user'][:12]:<12} {row.state:<5} {stamp(row.at)} "
        role = "MASTER" if is_first else "SLAVE"
        yield f"{start}{place[:10]:<10} {role:<6} {row.tasks or ' ' * 7}"
        yield from [f"{' ' * len(start)}{place[:10]:<10} SLAVE{' ' * 9}"] * (slots - 1)


def _element(host: Fields, columns: list[tuple[str, str, int]]) -> tuple[str, Any]:
    figures, escaped = _figures(host), xml.escaped
    fields: list[tuple[str, Any]] = [("hostvalue name='arch_string'", host["arch"])]
    fields += [(f"hostvalue name='{key}'", figures.get(key, "-")) for key, _, _ in columns]
    fields += [
        (f"resourcevalue name='{escaped(name)}' dominance='{level}'", value)
        for name, level, value in host["values"]
    ]
    for each in host["queues"]:
        name = escaped(each["queue"])
        values = {
            "qtype_string": queue_instances.kind(each),
            "slots_used": each["slots_used"],
            "slots": each["slots"],
            "slots_resv": each["slots_reserved"],
            "state_string": each["letters"],
        }
        fields.append(
            (
                f"queue name='{name}'",
                [
                    (f"queuevalue qname='{name}' name='{key}'", value)
                    for key, value in values.items()
                ],
            )
        )
    for row, place, _, is_first in host["rows"]:
        job = row.job
        values = {
            "priority": f"'{row.parts['prior']:f}'",
            "qinstance_name": place,
            "job_name": job["name"],
            "job_owner": job["user"],
            "job_state": row.state,
            "start_time": int(row.at),
            "pe_master": "MASTER" if is_first else "SLAVE",
            "taskid": row.tasks or None,
        }
        fields.append(
            (
                f"job name='{job['id']}'",
                [
                    (f"jobvalue jobid='{job['id']}' name='{key}'", value)
                    for key, value in values.items()
                ],
            )
        )
    return f"host name='{escaped(host['name'])}'", fields

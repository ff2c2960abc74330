"""Formats the output of `rota hosts` and `rota capabilities`."""

from rota.cli.output.tables import fields, table
from rota.client.admin import enforcement_summary
from rota.client.record import Fields
from rota.model.terminal_text import printable
from rota.model.units import format_size, plural


def host_report(hosts: list[Fields]) -> str:
    loads = [(host["name"], host["load"]) for host in hosts if host["load"]]
    gpus = [_gpu_row(name, gpu) for name, load in loads for gpu in load["gpus"]]
    sensors = [
        (name, sensor, value if isinstance(value, str) else str(value).removesuffix(".0"))
        for name, load in loads
        for sensor, value in load["sensors"].items()
    ]
    problems = [printable(f"{name}: {each}") for name, load in loads for each in load["problems"]]
    problems += [printable(_lease(each)) for each in hosts if _is_partly_leased(each)]
    problems += [printable(f"{h['name']} is drained: {h['reason']}") for h in hosts if h["reason"]]

    allocated = (">TASKS", ">CPUS", ">MEMORY", ">GPUS")
    measured = (">LOAD", ">BUSY", ">AVAILABLE", ">SWAP", ">SCRATCH", "LIMITS BY", "SHARES BY")
    rows = ([*_allocated(host), *_measured(host["load"])] for host in hosts)
    sections = [table(("HOST", "STATE", *allocated, *measured), rows)]
    if gpus:
        sections.append(table(("HOST", ">GPU", "TYPE", ">BUSY", ">MEMORY", "NOTE"), gpus))
    if sensors:
        sections.append(table(("HOST", "SENSOR", "VALUE"), sensors))
    if summaries := enforcement_summary.summarize(hosts):
        sections.append(_enforcement(summaries))
    if problems:
        sections.append("\n".join(problems))
    return "\n\n".join(sections)


def _enforcement(summaries: list[enforcement_summary.Summary]) -> str:
    lines = []
    for summary in summaries:
        lines.append(f"{summary.hosts}: {summary.text}")
        if summary.remedy:
            lines.append(f"  To enforce more, {summary.remedy}")
    return "\n".join(map(printable, lines))


def _is_partly_leased(host: Fields) -> bool:
    leased = host["cpus_leased"], host["gpus_leased"]
    return host["state"] != "down" and any(leased) and leased != (host["cpus"], host["gpus"])


def _lease(host: Fields) -> str:
    gpus = f" and {plural(host['gpus_leased'], 'GPU')}" if host["gpus"] else ""
    return f"{host['name']}: rota has {plural(host['cpus_leased'], 'CPU')}{gpus} from Ray"


def _allocated(host: Fields) -> list[str]:
    return [
        host["name"],
        host["state"],
        str(host["running"]),
        f"{host['cpus_used']}/{host['cpus']}",
        f"{_size(host['memory_used'])}/{_size(host['memory'])}",
        f"{host['gpus_used']:g}/{host['gpus']}" if host["gpus"] else "-",
    ]


def _measured(load: Fields | None) -> list[str]:
    if load is None:
        return ["-"] * 7
    return [
        f"{load['load_averages'][0]:.2f}",
        f"{load['cpu_percent']:.0f}%",
        _size(load["memory_available"]),
        f"{_size(load['swap_used'])}/{_size(load['swap'])}" if load["swap"] else "-",
        _size(load["scratch_free"]),
        load["memory_enforcement"],
        load["cpu_steering"],
    ]


def _gpu_row(host: str, gpu: Fields) -> tuple[str, ...]:
    return (
        host,
        gpu["id"],
        gpu["type"],
        "-" if gpu["percent"] is None else f"{gpu['percent']:.0f}%",
        f"{_size(gpu['memory_used'])}/{_size(gpu['memory'])}",
        _gpu_note(gpu),
    )


def _gpu_note(gpu: Fields) -> str:
    if gpu["fault"]:
        return f"out of service: {gpu['fault']}"
    pids = " ".join(map(str, gpu["outside_pids"]))
    return pids and f"skipped: in use outside rota, by process {pids}"


def _size(size: int | None) -> str:
    if size is None:
        return "-"
    return format_size(size) if size else "0"


def capability_report(capabilities: dict[str, float | str | bool]) -> str:
    def shown(value: float | str | bool) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return value if isinstance(value, str) else f"{value:.10g}"

    return fields(*((name, shown(value)) for name, value in capabilities.items()))

"""Formats the output of `rota status` and `rota doctor`."""

from rota.cli.output.tables import fields, table
from rota.client.record import Fields
from rota.model.units import plural

_HOW_TO_START = "off; `rota stop && rota start --dashboard` turns it on, and leaves jobs running"


def status_description(status: Fields, *, is_local: bool) -> str:
    account = status["jobs_run_as"] or "their submitters"
    summary = fields(
        ("cluster", f"{status['home']} {_health(status)}"),
        ("hosts", f"{status['hosts_up']} of {status['hosts']} up"),
        ("jobs run as", account if status["shared"] else None),
        ("running", plural(status["running"], "task")),
        *(("problem", problem) for problem in status["problems"]),
        ("Ray", status["ray_address"]),
        ("Ray share", _ray_share(status.get("ray_share"))),
        ("dashboard", status["dashboard_url"] or (_HOW_TO_START if is_local else None)),
        ("web", status["web_url"]),
    )
    pids: dict[tuple[str, str], list[str]] = {}
    for process in status["processes"]:
        pids.setdefault((process["host"], process["role"]), []).append(str(process["pid"]))
    rows = ((*key, " ".join(each)) for key, each in sorted(pids.items()))
    return f"{summary}\n\n{table(('HOST', 'ROLE', 'PID'), rows)}"


def _ray_share(share: Fields | None) -> str | None:
    if share is None:
        return None
    nouns = {"cpus": "CPU", "gpus": "GPU"} if share["total"]["gpus"] else {"cpus": "CPU"}
    guaranteed = (
        f"{share['guaranteed'][key]} of {plural(share['total'][key], noun)}"
        for key, noun in nouns.items()
    )
    leased = (plural(share["leased"][key], noun) for key, noun in nouns.items())
    return f"rota is guaranteed {' and '.join(guaranteed)}, and holds {' and '.join(leased)}"


def _health(status: Fields) -> str:
    if status["healthy"]:
        return "takes jobs"
    if status["stopping"]:
        return "is stopping"
    return "takes no new jobs" if status.get("refusal") else "has no host up"


def findings_table(findings: list[Fields]) -> str:
    rows = []
    for finding in findings:
        rows.append((finding["level"], finding["subject"], finding["message"]))
        if finding["remedy"]:
            rows.append(("", "", f"to fix: {finding['remedy']}"))
    return table(("RESULT", "OF", "FINDING"), rows)

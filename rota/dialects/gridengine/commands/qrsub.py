"""`qrsub` makes an advance reservation."""

import time

from rota.client.cluster import Cluster
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.parser import OptionParser, override_warning
from rota.dialects.gridengine.options.resource_requests import ResourceRequests
from rota.dialects.gridengine.usage_and_warnings import print_help, print_warnings, usage
from rota.model.errors import Refused

_QSUB_OPTIONS_IN_EFFECT = {"a", "N", "hard", "q", "pe"}
_NOT_RESERVED = ("time", "cpu_time", "soft_time", "soft_cpu_time", "soft_memory", "prefer")


def main(words: list[str]) -> int:
    if "-help" in words:
        return print_help("qrsub")
    parser, times, users = _parse(words)
    given = parser.given
    ignored = sorted(given.keys() - _QSUB_OPTIONS_IN_EFFECT)
    print_warnings("qrsub", (f"-{key} has no effect" for key in ignored))
    start, duration = _start_and_duration(given.get("a"), times)

    gateway = Cluster().gateway
    requests = ResourceRequests(given, gateway.query("site_info"))
    options = {key: value for key, value in requests.options.items() if key not in _NOT_RESERVED}
    if "slots" in options:
        options["cpus"], most = options.pop("slots")
        if most > options["cpus"]:
            requests.notes.append("of a range of slots, the least is reserved")
    options["time"] = duration
    options |= {key: value for key, value in (("at", start), ("name", given.get("N"))) if value}
    print_warnings("qrsub", parser.notes + requests.notes)

    allowed = [user for user in users if user[0] != "!"]
    excluded = [user[1:] for user in users if user[0] == "!"]
    try:
        reply = gateway.change("reserve", options=options, users=allowed, excluded_users=excluded)
    except Refused as refusal:
        print("advance_reservation: no suitable queues")
        raise CommandError(str(refusal)) from None
    print(f"Your advance reservation {reply['id']} has been granted")
    return 0


def _parse(words: list[str]) -> tuple[OptionParser, dict[str, str], list[str]]:
    """Returns the options that `qsub` has too, the values of `-e` and `-d`, and the users."""
    parser, times, users, others = OptionParser(), dict[str, str](), list[str](), []
    rest = iter(words)
    for word in rest:
        if word == "-u":
            users += filter(None, next(rest, "").split(","))
        elif word in ("-e", "-d"):
            earlier, times[word] = times.get(word), next(rest, "")
            if earlier not in (None, times[word]):
                parser.notes.append(override_warning(word, f"{word} {earlier}"))
        else:
            others.append(word)
    if parser.parse_words(others) or not times:
        raise CommandError(usage("qrsub"))
    return parser, times, users


def _start_and_duration(start: float | None, times: dict[str, str]) -> tuple[float | None, float]:
    if (duration := values.parse_seconds(times.get("-d", "0"))) is None:
        raise CommandError(f'error: Wrong time format "{times["-d"]}" specified to -d option')
    if "-e" in times:
        end = values.parse_date_time(times["-e"], "-e")
        if duration and start is None:
            start = end - duration
        elif duration and start is not None and end - start != duration:
            problem = "difference between end and start time does not correspond to duration"
            raise CommandError(problem)
        duration = end - (start or time.time())
    if not 0 < duration < 2**36:
        raise CommandError("error: the end time must be after the start time")
    return start, duration

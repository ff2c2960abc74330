"""qrsub."""

from __future__ import annotations

import time

from rota.client.cluster import Cluster
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import complain, print_help, usage
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.parser import Reader, overridden
from rota.dialects.gridengine.options.resource_requests import Demands
from rota.model.errors import Refused

_OWN = ("-e", "-d", "-u")  # the others are as for qsub
_SHARED = {"a", "N", "hard", "q", "pe"}
_NOT_RESERVED = ("time", "cpu_time", "soft_time", "soft_cpu_time", "soft_memory", "prefer")


def main(words: list[str]) -> int:
    if "-help" in words:
        return print_help("qrsub")
    own: dict[str, str] = {}
    reader, shared, rest = Reader(), [], iter(words)
    for word in rest:
        if word == "-u":
            own[word] = f"{own.get(word, '')},{next(rest, '')}"
        elif word in _OWN:
            earlier, own[word] = own.get(word), next(rest, "")
            if earlier not in (None, own[word]):
                reader.notes.append(overridden(word, f"{word} {earlier}"))
        else:
            shared.append(word)
    if reader.words(shared) or not own.keys() & {"-e", "-d"}:
        raise Complaint(usage("qrsub"))
    given = reader.given
    for key in sorted(given.keys() - _SHARED):
        complain(f"qrsub: warning: -{key} has no effect")

    start, length = given.get("a"), values.seconds(own.get("-d", "0"))
    if length is None:
        raise Complaint(f'error: Wrong time format "{own["-d"]}" specified to -d option')
    if "-e" in own:
        end = values.moment(own["-e"], "-e")
        if start is not None and length and end - start != length:
            raise Complaint("difference between end and start time does not correspond to duration")
        start = end - length if start is None and length else start
        length = end - (start or time.time())
    if not 0 < length < 2**36:
        raise Complaint("error: the end time must be after the start time")

    cluster = Cluster()
    demands = Demands(given, cluster.gateway.ask("site_info"))
    options = {key: value for key, value in demands.options.items() if key not in _NOT_RESERVED}
    if "slots" in options:
        options["cpus"], most = options.pop("slots")
        demands.notes += ["of a range of slots, the least is reserved"] * (most > options["cpus"])
    options |= {"time": length} | {
        ours: value for ours, value in (("at", start), ("name", given.get("N"))) if value
    }
    for note in reader.notes + demands.notes:
        complain(f"qrsub: warning: {note}")

    users = [name for name in own.get("-u", "").split(",") if name]
    allowed, barred = (
        [each for each in users if each[0] != "!"],
        [each[1:] for each in users if each[0] == "!"],
    )
    try:
        key = cluster.gateway.tell(
            "reserve", options=options, users=allowed, excluded_users=barred
        )["id"]
    except Refused as refusal:
        print("advance_reservation: no suitable queues")
        raise Complaint(str(refusal)) from None
    print(f"Your advance reservation {key} has been granted")
    return 0

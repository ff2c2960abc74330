"""`qrstat` lists advance reservations, or describes some of them in full."""

import math
import time
from fnmatch import fnmatchcase

from rota.dialects.caller import user_on_cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import read_list_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.output.xml import SCHEMAS, with_entities
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.settings_lookup import Site

_HELP = """\
SGE 8.1.9 (rota)
usage: qrstat [options]
   [-ar ar_id_list]   show these advance reservations in full
   [-help]            print this help
   [-u user_list]     list those of these users, or "*"; by default your own
   [-xml]             print XML"""
_SCHEMA = f"{SCHEMAS}/qrstat/qrstat.xsd"
_HEADING = (
    "ar-id   name       owner        state start at             end at               duration"
)
_STATES = {"waiting": "w", "active": "r", "ending": "x"}
_MOMENT, _MOMENT_IN_XML = "%m/%d/%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S"


def main(words: list[str]) -> int:
    given = read_list_options(words, ("-ar", "-u"), ["-xml"], _HELP)
    if not all(word.isascii() and word.isdigit() for word in given.get("-ar", ())):
        raise CommandError("error: ERROR! invalid id, must be an unsigned integer")
    ids = [word.lstrip("0") or "0" for word in given.get("-ar", ())]

    site, users = Site(), given.get("-u", [user_on_cluster()])
    found = [each for each in site.cluster.reservations() if each["id"] is not None]
    found.sort(key=lambda each: int(each["id"]))
    found = [each | {"hosts": _whole_slots(each["hosts"])} for each in found]
    if ids:
        found = [each for each in found if each["id"] in ids]
    else:
        found = [each for each in found if any(fnmatchcase(each["user"], user) for user in users)]
    unknown = [] if found else ids

    if "-xml" in given:
        lines = [line for each in found for line in _xml(site, each, in_full=bool(ids))]
        for each in unknown:
            lines += ["   <ar_unknown>", f"      <id>{each}</id>", "   </ar_unknown>"]
        lines = ["<?xml version='1.0'?>", f'<qrstat xmlns:xsd="{_SCHEMA}">', *lines, "</qrstat>"]
    elif unknown:
        lines = ["Following advance reservations do not exist:", ", ".join(unknown)]
    elif ids:
        lines = [line for each in found for line in _details(site, each)]
    else:
        lines = [_HEADING, "-" * 90, *map(_row, found)] if found else []
    layout.print_lines(lines)
    return 1 if unknown else 0


def _summary(reservation: Fields, form: str, *, in_full: bool) -> dict[str, str]:
    def moment(key: str) -> str:
        return time.strftime(form, time.localtime(reservation[key]))

    summary = {
        "id": reservation["id"],
        "name": reservation["name"],
        "owner": reservation["user"],
        "state": _STATES[reservation["state"]],
        "start_time": moment("start"),
        "end_time": moment("end"),
        "duration": layout.clock(reservation["end"] - reservation["start"]),
    }
    if in_full:
        summary["submission_time"] = moment("submitted_at")
    return summary


def _row(reservation: Fields) -> str:
    form = "{id:>7} {name:<10.10} {owner:<12.12} {state:<5} {start_time}  {end_time}  {duration}"
    return form.format_map(_summary(reservation, _MOMENT, in_full=False))


def _access_lists(reservation: Fields) -> dict[str, list[str]]:
    lists = {"acl": reservation["users"], "xacl": reservation["excluded_users"]}
    return {key: users for key, users in lists.items() if users}


def _details(site: Site, reservation: Fields) -> list[str]:
    shown = _summary(reservation, _MOMENT, in_full=True)
    if reservation["resources"]:
        shown["resource_list"] = layout.pair_list(site.formatted(reservation["resources"]), ", ")
    shown["granted_slots_list"] = layout.pair_list(reservation["hosts"])
    shown |= {f"{key}_list": ",".join(users) for key, users in _access_lists(reservation).items()}
    return ["-" * 80, *layout.key_lines(shown, 31)]


def _xml(site: Site, reservation: Fields, *, in_full: bool) -> list[str]:
    summary = _summary(reservation, _MOMENT_IN_XML, in_full=in_full)
    lines = [f"<{key}>{with_entities(value)}</{key}>" for key, value in summary.items()]
    if in_full:
        lists = {
            "resource_list": [
                f'<resource name="{with_entities(name)}" type="{with_entities(value)}"/>'
                for name, value in site.formatted(reservation["resources"]).items()
            ],
            "granted_slots_list": [
                f'<granted_slots  queue_instance="{with_entities(place)}" slots="{slots}"/>'
                for place, slots in reservation["hosts"].items()
            ],
        }
        for key, users in _access_lists(reservation).items():
            lists[f"{key}_list"] = [f'<{key} user="{with_entities(user)}"/>' for user in users]
        for tag, entries in lists.items():
            if entries:
                lines += [f"<{tag}>", *(f"   {entry}" for entry in entries), f"</{tag}>"]
    return ["   <ar_summary>", *(f"      {line}" for line in lines), "   </ar_summary>"]


def _whole_slots(cpus: dict[str, float]) -> dict[str, int]:
    return {place: math.ceil(amount) for place, amount in cpus.items()}

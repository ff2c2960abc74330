"""`qrdel` cancels advance reservations, and the jobs in them."""

from fnmatch import fnmatchcase

from rota.client.cluster import Cluster
from rota.dialects.gridengine.arguments import read_list_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output.layout import print_lines
from rota.dialects.gridengine.usage_and_warnings import print_error
from rota.model.errors import Refused

_HELP = """\
SGE 8.1.9 (rota)
usage: qrdel [options] [ar_list]
   [-f]             force; rota never waits for a host here, so it is always so
   [-help]          print this help
   [-u user_list]   the advance reservations of these users
   ar_list          ids, or names of your own, which may have wildcards"""


def main(words: list[str]) -> int:
    given = read_list_options(words, ("", "-u"), ["-f"], _HELP)
    if not given.keys() & {"", "-u"}:
        raise CommandError(f"{_HELP}\nERROR! no option argument")

    cluster = Cluster()
    me, status = cluster.gateway.user, 0
    users = given.get("-u", [me])
    left = {each["id"]: each for each in cluster.reservations() if each["id"] is not None}
    for word in given.get("", ["*"]):
        owners = ["*"] if word.isdigit() and "-u" not in given else users
        found = [
            id
            for id, each in left.items()
            if (id == word.lstrip("0") if word.isdigit() else fnmatchcase(each["name"], word))
            and any(fnmatchcase(each["user"], owner) for owner in owners)
        ]
        if not found:
            status = 1
            has_none = "There is no advance_reservation registered for the following users: "
            unknown = f'denied: advance_reservation "{word}" does not exist'
            print_lines([unknown if "" in given else has_none + ", ".join(users)])
        for id in found:
            del left[id]
            try:
                cluster.cancel_reservation(id)
                print_lines([f"{me} has deleted advance_reservation {id}"])
            except Refused as error:
                print_error(f"denied: {error}")
                status = 1
    return status

"""qselect."""

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.messages import print_help
from rota.dialects.gridengine.output.queue_instances import selected


def main(words: list[str]) -> int:
    options, others = arguments.read(
        "qselect", words, dict.fromkeys(("l", "pe", "q", "qs", "U"), arguments.ONE)
    )
    if "help" in options:
        return print_help("qselect")
    if others:
        raise arguments.invalid("qselect", others[0])
    found = selected(Cluster(), options)
    for instance in found:
        print(instance["name"])
    return 0 if found else 1

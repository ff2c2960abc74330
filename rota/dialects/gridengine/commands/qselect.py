"""`qselect` prints the names of the queue instances that pass some filters."""

from rota.client.cluster import Cluster
from rota.dialects.gridengine.arguments import ONE_VALUE, read_options
from rota.dialects.gridengine.output import queue_instances
from rota.dialects.gridengine.usage_and_warnings import invalid_option


def main(words: list[str]) -> int:
    known = dict.fromkeys(queue_instances.FILTERS, ONE_VALUE)
    options, others = read_options("qselect", words, known)
    if others:
        raise invalid_option("qselect", others[0])
    instances = queue_instances.select(Cluster(), options)
    for instance in instances:
        print(instance["name"])
    return 0 if instances else 1

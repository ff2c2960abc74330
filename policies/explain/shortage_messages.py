"""What a pool has and lacks, in words."""

from rota.model.units import format_size, plural
from rota.policies.backfill.timeline import Topic
from rota.policies.placement.host_index import Host


def unleased(topic: Topic, host: Host, lacking: int) -> str | None:
    """What is lacking, if the host has that much beyond its lease."""
    count = -(-lacking // topic.scale)
    beyond = {"cpus": host.unleased_cpus, "gpus": len(host.unleased_gpus)}.get(topic.code, 0)
    return plural(count, topic.name) if 0 < count <= beyond else None


def number(topic: Topic, amount: int) -> str:
    return topic.resource.format(amount / topic.scale)


def quantity(topic: Topic, amount: int) -> str:
    if topic.code == "memory" or (topic.code == "quota" and topic.name == "memory"):
        return f"{format_size(amount / topic.scale)} of memory"
    nouns = {"CPU": "CPU", "slot": "slot", "cpus": "CPU", "gpus": "GPU", "tasks": "task"}
    if topic.code != "resource" and topic.name in nouns:
        return plural(amount / topic.scale, nouns[topic.name])
    return f"{topic.name}={number(topic, amount)}"


def supply(topic: Topic, capacity: int) -> str:
    if topic.code == "quota":
        return f"{topic.place} allows {number(topic, capacity)}"
    return f"there are {number(topic, capacity)} {topic.place}"


def shortage(topic: Topic, free: int, capacity: int) -> str:
    if not topic.place:
        return f"at most {number(topic, free)} free on a host" if free else "none free"
    if topic.code == "quota":
        return f"{supply(topic, capacity)}, with {number(topic, capacity - free)} in use"
    return f"{number(topic, free)} of {number(topic, capacity)} free {topic.place}"

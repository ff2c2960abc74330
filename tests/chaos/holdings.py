"""Run on the head: it prints what rota holds of Ray, by host."""

import json
import os
from collections import Counter

from rota.launch.ray_environment import ray_environment
from rota.launch.start_options import StartOptions
from rota.protocol.cluster_folder import ClusterFolder


def main():
    home = ClusterFolder.find()
    plan = StartOptions.of(home.plan)
    os.environ.update(ray_environment(home, plan, os.environ))  # Ray reads it as it is imported
    import ray

    from rota.capacity.ray_nodes import live_nodes
    from rota.launch.run_ray_and_actors import connect

    connect(f"{plan.ip}:{plan.port}", plan.ip)
    names = {node.id: node.name for node in live_nodes()}
    leased = Counter()
    for group in ray.util.placement_group_table().values():
        if group["state"] != "REMOVED":
            _, node, cpus, *_ = group["name"].split(":")
            leased[names.get(node, "a node that has gone")] += int(cpus)
    actors = sorted(name.partition("@")[0] for name in ray.util.list_named_actors())
    print(json.dumps({"leased": leased, "actors": actors}))


if __name__ == "__main__":
    main()

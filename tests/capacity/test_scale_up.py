from types import SimpleNamespace

from rota.capacity.scale_up import ScaleUp
from rota.model.cluster.ray_capacity import Autoscaling, NodeType

GIB = 1 << 30


def test_the_size_of_a_node_types_gpus_is_assumed_to_be_enough_until_one_has_joined(scenario):
    node_type = NodeType("gpu", cpus=4, gpus=1, max_workers=2)
    table = SimpleNamespace(members={}, nodes={}, idle_nodes={}, type_of=lambda node: node_type)
    engine = SimpleNamespace(state=scenario.state, notify=scenario.learn)
    scale_up = ScaleUp(Autoscaling((node_type,), 2), table, engine)

    def wanted():
        scale_up.update_launchable_hosts()
        return scenario.state.demand({}, None, scenario.now).launchable_hosts

    assert wanted() == []
    scenario.submit(gpu_memory=20 * GIB)
    assert wanted() == ["gpu-1"]

    scenario.add_host(cpus=4, gpus="0", gpu_memory={"0": 16 * GIB})
    table.nodes["id"] = node = SimpleNamespace(id="id", memory=GIB)
    table.members["node"] = SimpleNamespace(node=node)
    assert wanted() == []
    scenario.submit(gpu_memory=10 * GIB, array="1-2")
    assert wanted() == ["gpu-1"]

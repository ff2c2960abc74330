"""Tells a Ray node that rota starts which GPUs it has."""

import os

from rota.capacity import private_ray_api
from rota.node.gpus import ray_ids
from rota.node.gpus.reader import read_gpus


def prepare_gpus(wanted: int | None) -> int | None:
    """Sets the variables that Ray reads, and returns its `num_gpus`. With None, Ray counts."""
    if wanted == 0:
        return 0
    reading = read_gpus()
    if 0 in reading.unreadable:
        private_ray_api.skip_gpu_type_query()

    # Plain tasks then number the cards as rota does.
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if (ids := ray_ids.ids_for_own_ray(reading, os.environ)) is None:
        return wanted
    # Ray refuses a list that is too short. The host should start, with those GPUs out of service.
    ids += [f"missing-{number}" for number in range(len(ids), wanted or 0)]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids)
    if reading.is_amd:  # Ray reads this one instead if AMD's Python package is installed.
        os.environ["HIP_VISIBLE_DEVICES"] = ",".join(ids)
    return wanted or len(ids)

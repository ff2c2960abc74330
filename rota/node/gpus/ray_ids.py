"""Works out which GPUs a Ray node's ids stand for.

Ray does not know its GPUs. Its ids are the entries of a variable that its daemons were started
with, or else 0, 1, 2 and so on. The scheduler uses the same ids, so that leases can name them.
"""

from collections.abc import Mapping

from rota.node.gpus.devices import Gpu, Reading


def identify(reading: Reading, variables: Mapping[str, str], count: int) -> dict[str, Gpu | None]:
    """Returns the node's ids, each with its GPU. An id of a card in MIG mode gets one instance."""
    listed = _listed_ids(reading, variables) or [str(number) for number in range(count)]
    return {name: next(iter(_named(reading, variables, name)), None) for name in listed[:count]}


def ids_for_own_ray(reading: Reading, variables: Mapping[str, str]) -> list[str] | None:
    """Returns the ids to give a Ray that rota starts, or None if it finds them by itself."""
    listed = _listed_ids(reading, variables)
    if reading.is_amd:  # Ray finds these only if AMD's Python package is installed.
        exposed = _entries(variables, "ROCR_VISIBLE_DEVICES")
        count = len(reading.gpus if exposed is None else exposed)
        return [str(number) for number in range(count)] if listed is None else listed

    gpus = reading.gpus
    if listed is not None:
        gpus = [gpu for name in listed for gpu in reading.named(name)]
    has_instances = any(gpu.is_mig_instance for gpu in gpus)  # Ray would count their cards.
    return [gpu.uuid for gpu in gpus] if has_instances else None


def _listed_ids(reading: Reading, variables: Mapping[str, str]) -> list[str] | None:
    if reading.is_amd and "HIP_VISIBLE_DEVICES" in variables:
        return _entries(variables, "HIP_VISIBLE_DEVICES")
    return _entries(variables, "CUDA_VISIBLE_DEVICES")


def _named(reading: Reading, variables: Mapping[str, str], name: str) -> list[Gpu]:
    """HIP's numbers count only the cards that ROCR_VISIBLE_DEVICES exposes."""
    exposed = _entries(variables, "ROCR_VISIBLE_DEVICES")
    if reading.is_amd and exposed is not None and name.isdecimal():
        return reading.named(exposed[int(name)]) if int(name) < len(exposed) else []
    return reading.named(name)


def _entries(variables: Mapping[str, str], name: str) -> list[str] | None:
    return [each for each in variables[name].split(",") if each] if name in variables else None

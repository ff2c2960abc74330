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


def variables_for_own_ray(reading: Reading, variables: Mapping[str, str]) -> dict[str, str]:
    """Returns what makes a Ray that rota starts, and its plain tasks, see the GPUs as rota does."""
    listed = _listed_ids(reading, variables)
    if _is_amd(reading):
        if listed is None:
            exposed = _entries(variables, "ROCR_VISIBLE_DEVICES")
            listed = [str(n) for n in range(len(reading.gpus if exposed is None else exposed))]
        # Ray reads the first if AMD's Python package is installed, and otherwise the second.
        return dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), ",".join(listed))

    result = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    gpus = reading.gpus
    if listed is not None:
        gpus = [gpu for name in listed for gpu in reading.named(name)]
    if any(gpu.is_mig_instance for gpu in gpus):  # Ray by itself would count their cards.
        result["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in gpus)
    return result


def _listed_ids(reading: Reading, variables: Mapping[str, str]) -> list[str] | None:
    if _is_amd(reading) and "HIP_VISIBLE_DEVICES" in variables:
        return _entries(variables, "HIP_VISIBLE_DEVICES")
    return _entries(variables, "CUDA_VISIBLE_DEVICES")


def _named(reading: Reading, variables: Mapping[str, str], name: str) -> list[Gpu]:
    """HIP's numbers count only the cards that ROCR_VISIBLE_DEVICES exposes."""
    exposed = _entries(variables, "ROCR_VISIBLE_DEVICES")
    if _is_amd(reading) and exposed is not None and name.isdecimal():
        return reading.named(exposed[int(name)]) if int(name) < len(exposed) else []
    return reading.named(name)


def _entries(variables: Mapping[str, str], name: str) -> list[str] | None:
    return [each for each in variables[name].split(",") if each] if name in variables else None


def _is_amd(reading: Reading) -> bool:
    return any(gpu.vendor == "amd" for gpu in reading.gpus)

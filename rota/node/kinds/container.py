"""Runs a command in a container, through the wrapper command that the site has configured."""

import os
import re
import shlex

from rota.model.jobs import kinds
from rota.node.gpus.grant import GpuGrant
from rota.node.kinds.base import Kind
from rota.node.kinds.command_process import Command

_PLACEHOLDER = re.compile(rb"\{(image|cwd|scratch)\}")
_APPTAINER_SWITCHES = {"nvidia": "NV", "amd": "ROCM"}


class Container(Kind[kinds.Container]):
    on_every_host = True

    def prepare(self, command: Command) -> None:
        scratch = os.fsencode(self.input.scratch)
        values = {b"image": self.options.image, b"cwd": self.input.folder, b"scratch": scratch}
        gpus = self.input.gpus
        wrapper = map(os.fsencode, with_podman_gpus(shlex.split(self.options.wrapper), gpus))
        command.words[:0] = (_PLACEHOLDER.sub(lambda at: values[at[1]], word) for word in wrapper)
        for name, value in gpu_variables(gpus).items():
            command.variables[name.encode()] = value.encode()


def gpu_variables(gpus: GpuGrant) -> dict[str, str]:
    """Returns the variables from which Apptainer, Singularity and NVIDIA's hooks take the GPUs."""
    variables = {}
    if gpus.vendor == "nvidia":  # NVIDIA's images set this to "all".
        variables["NVIDIA_VISIBLE_DEVICES"] = ",".join(gpus.names) or "void"
    for program in ("APPTAINER", "SINGULARITY"):
        # These pass even `--cleanenv`, and win over what the image sets.
        variables |= {f"{program}ENV_{name}": value for name, value in gpus.variables.items()}
        if gpus.vendor and gpus.names:
            variables[f"{program}_{_APPTAINER_SWITCHES[gpus.vendor]}"] = "1"
    return variables


def with_podman_gpus(words: list[str], gpus: GpuGrant) -> list[str]:
    """Podman has no such variables, so it gets options. Any other command stays as it is."""
    programs = list(map(os.path.basename, words))
    start = programs.index("podman") if "podman" in programs else len(words)
    if not (gpus.vendor and gpus.names and "run" in words[start:]):
        return words

    variables = gpus.variables
    if gpus.vendor == "nvidia":
        devices = [f"nvidia.com/gpu={uuid}" for uuid in gpus.names]  # their names in CDI
    else:  # The container has only these cards, so ROCm numbers them from 0.
        devices = ["/dev/kfd", *gpus.device_files]
        variables["ROCR_VISIBLE_DEVICES"] = variables["HIP_VISIBLE_DEVICES"]
    options = [f"--device={device}" for device in devices]
    options += [f"--env={name}={value}" for name, value in variables.items()]
    after_run = words.index("run", start) + 1
    return [*words[:after_run], *options, *words[after_run:]]

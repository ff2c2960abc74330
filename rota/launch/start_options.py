"""Holds the options of `rota start`, which say how this machine takes part in a cluster."""

import re
from itertools import takewhile
from typing import Any, Literal

import msgspec

from rota.model.errors import Refused
from rota.model.units import Bytes, plural

DEFAULT_PORT = 6379


class StartOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    # With local, head and join, rota starts Ray: a private one, a head, or a member. With address,
    # this is rota's head on an existing Ray. With node, it is another node of such a Ray.
    mode: Literal["local", "head", "join", "address", "node"]
    address: str | None = None  # of the Ray to join or use
    ip: str | None = None  # of this machine
    port: int = DEFAULT_PORT
    name: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory: Bytes | None = None
    visible_gpus: str | None = None  # CUDA_VISIBLE_DEVICES
    is_shared: bool = False
    autoscaling_config: str | None = None
    is_unasked: bool = False  # A command started it on demand, so it stops when it is idle.
    dashboard: bool = False  # whether `--dashboard` was given

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "StartOptions":
        return msgspec.convert(fields, cls)

    def fields(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def check_gpus(self) -> None:
        """Refuses GPUs that CUDA_VISIBLE_DEVICES leaves out, since they may be somebody else's."""
        if self.visible_gpus is None or not self.gpus:
            return
        # As for CUDA, the list ends at the first entry that names no card, such as -1.
        entries = (entry.strip() for entry in self.visible_gpus.split(","))
        count = len(list(takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, entries)))
        if self.gpus > count:
            raise Refused(
                f"--gpus {self.gpus} is more than the {plural(count, 'GPU')} that "
                f'CUDA_VISIBLE_DEVICES="{self.visible_gpus}" allows; ask for fewer, or set it anew'
            )

    @property
    def runs_dashboard(self) -> bool:
        """Ray's dashboard and agents double the memory, so one user's cluster does without."""
        return self.dashboard or self.is_shared or self.mode != "local"

    @property
    def is_on_loopback(self) -> bool:
        return self.ip is None or self.ip.startswith("127.")

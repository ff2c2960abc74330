"""Describes which limits a host's kernel enforces on tasks, and what would enable the others."""

from enum import StrEnum

from msgspec import Struct


class Enforced(StrEnum):
    MEMORY = "memory"
    SWAP = "swap"
    PROCESSES = "processes"
    CPU_WEIGHTS = "cpu_weights"
    CORES = "cores"
    FREEZE = "freeze"
    KILL = "kill"
    GPUS = "gpus"


class Enforcement(Struct, frozen=True):
    enforced: tuple[Enforced, ...] = ()
    remedies: tuple[str, ...] = ()  # Each is an instruction, such as "start rota as root".

"""Turns the options that make a job more than a plain command into its `Kinds`."""

from collections.abc import Mapping
from typing import Any

from rota.model.errors import Invalid
from rota.model.files import staged_paths
from rota.model.jobs.kinds import (
    Checkpointing,
    Container,
    Deferral,
    Java,
    JobRay,
    Kinds,
    Staging,
    Terminal,
    Tool,
    VirtualMachine,
)
from rota.model.units import format_size
from rota.protocol.options.table import flag
from rota.protocol.requests import JobFields

_PLAIN = Kinds()
_LEAST_MEMORY = {"stage_in": 96 << 20, "stage_out": 96 << 20, "vm": 144 << 20}


def kinds_of(job: JobFields, options: Mapping[str, Any], host: str, key: bytes) -> Kinds | None:
    """`options` has a value for every option. Returns None for a plain command."""
    for name, least in _LEAST_MEMORY.items():
        if options[name] and 0 < (options["memory"] or 0) < least:
            raise Invalid(f"{flag(name)} needs --memory {format_size(least)} or more")
    defer, terminal = options["defer"], job.terminal
    kinds = Kinds(
        deferral=None if defer is None else Deferral(defer, options["defer_window"]),
        staging=_staging(options, host, key),
        checkpoint=Checkpointing(options["checkpoint"]) if options["checkpoint"] else None,
        java=Java(options["class_path"]) if options["java"] else None,
        vm=VirtualMachine(options["vm"]) if options["vm"] else None,
        container=Container(options["container"]) if options["container"] else None,
        tool=Tool(options["tool"], options["tool_first"]) if options["tool"] else None,
        terminal=None if terminal is None else Terminal(terminal.channel, terminal.size),
        each_host=options["each_host"],
        ray=JobRay(job.makes_log_folder) if options["ray"] else None,
    )
    return None if kinds == _PLAIN else kinds


def _staging(options: Mapping[str, Any], host: str, key: bytes) -> Staging | None:
    if not options["stage_in"] and not options["stage_out"]:
        return None
    sources: dict[bytes, bytes] = {}
    for source, name in map(staged_paths.parse_input, options["stage_in"]):
        other = sources.setdefault(name, source)
        if other.strip(b"./") != source.strip(b"./") or (b".." in other) != (b".." in source):
            both = f"{staged_paths.for_display(other)} and {staged_paths.for_display(source)}"
            raise Invalid(
                f"--stage-in: {both} would both be called {staged_paths.for_display(name)}"
            )
    inputs = tuple((source, name) for name, source in sources.items())
    outputs = tuple(dict.fromkeys(map(staged_paths.parse_output, options["stage_out"])))
    return Staging(
        host,
        inputs,
        outputs,
        tuple(map(staged_paths.parse_encrypt_pattern, options["encrypt"])),
        key,
    )

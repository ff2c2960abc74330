"""A request's options that make its job more than a plain command."""

from rota.config.job_options import Options, flag
from rota.model.errors import Invalid
from rota.model.files import staged_paths
from rota.model.jobs.kinds import (
    Checkpointing,
    Container,
    Deferral,
    Java,
    Kinds,
    OwnRay,
    Staging,
    Terminal,
    Tool,
    VirtualMachine,
)
from rota.model.units import format_size
from rota.protocol.requests import SubmitRequest

_PLAIN = Kinds()
_NEEDS = {
    "defer_window": "defer",
    "defer_lead": "defer",
    "class_path": "java",
    "tool_first": "tool",
}
_RIVALS = {
    "defer": ("at", "now"),
    "vm": ("java", "container", "each_host"),
    "java": ("container",),
    "ray": ("java", "vm", "container", "each_host"),
}
_LEAST_MEMORY = {"stage_in": 96 << 20, "stage_out": 96 << 20, "vm": 144 << 20}
_NOT_INTERACTIVE = ("array", "retries", "checkpoint", "each_host", "stdout", "stderr", "hold")


def kinds_of(request: SubmitRequest, host: str, key: bytes) -> Kinds | None:
    """`host` is the submitter's, and `key` their public key there."""
    options, terminal = request.options, request.terminal
    if terminal is None and options.model_fields_set.isdisjoint(Options.OF_KINDS):
        return None
    _check(request)
    kinds = Kinds(
        deferral=None if options.defer is None else Deferral(options.defer, options.defer_window),
        staging=_staging(options, host, key),
        checkpoint=None if options.checkpoint is None else Checkpointing(options.checkpoint),
        java=Java(tuple(options.class_path)) if options.java else None,
        vm=None if options.vm is None else VirtualMachine(options.vm),
        container=None if options.container is None else Container(options.container),
        tool=None if options.tool is None else Tool(options.tool, options.tool_first),
        terminal=None if terminal is None else Terminal(terminal.channel, terminal.size),
        each_host=options.each_host,
        ray=OwnRay(request.makes_log_folder) if options.ray else None,
    )
    return None if kinds == _PLAIN else kinds


def _check(request: SubmitRequest) -> None:
    options = request.options
    given = {name for name in options.model_fields_set if getattr(options, name)}
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise Invalid(f"{flag(name)} needs {flag(needed)}")
    for name in given & _RIVALS.keys():
        for rival in given.intersection(_RIVALS[name]):
            raise Invalid(f"{flag(name)} cannot go with {flag(rival)}")
    for name in given.intersection(_NOT_INTERACTIVE) if request.terminal else ():
        raise Invalid(f"an interactive job cannot have {flag(name)}")
    for name in given & _LEAST_MEMORY.keys():
        if 0 < options.memory < (least := _LEAST_MEMORY[name]):
            raise Invalid(f"{flag(name)} needs --memory {format_size(least)} or more")
    if options.encrypt and not (options.stage_in or options.stage_out):
        raise Invalid("--encrypt needs --stage-in or --stage-out")


def _staging(options: Options, host: str, key: bytes) -> Staging | None:
    if not options.stage_in and not options.stage_out:
        return None
    sources: dict[bytes, bytes] = {}
    for source, name in map(staged_paths.read_input, options.stage_in):
        other = sources.setdefault(name, source)
        if other.strip(b"./") != source.strip(b"./") or (b".." in other) != (b".." in source):
            both = f"{staged_paths.shown(other)} and {staged_paths.shown(source)}"
            raise Invalid(f"--stage-in: {both} would both be called {staged_paths.shown(name)}")
    inputs = tuple((source, name) for name, source in sources.items())
    outputs = tuple(dict.fromkeys(map(staged_paths.read_output, options.stage_out)))
    return Staging(
        host, inputs, outputs, tuple(map(staged_paths.read_secret, options.encrypt)), key
    )

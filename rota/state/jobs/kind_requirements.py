"""Fills in the site's settings for a job's kinds, and lists the host capabilities they need."""

from collections.abc import Iterator

from msgspec.structs import replace

from rota.model.errors import Refused, did_you_mean
from rota.model.jobs.job import JobSpec
from rota.model.jobs.kinds import Checkpointing, Kinds
from rota.model.settings.site import Settings


def complete(spec: JobSpec, settings: Settings) -> JobSpec:
    if (kinds := spec.kinds) is None:
        return spec
    request = spec.request
    if kinds.each_host and not request.is_parallel:
        raise Refused("--each-host needs --hosts or --pe")
    if kinds.checkpoint is not None:
        name, known = kinds.checkpoint.name, settings.checkpoints
        if name not in known:
            hint = did_you_mean(name, known) or "; rota.yaml has no `checkpoints`"
            raise Refused(f'there is no checkpoint environment "{name}"{hint}')
        kinds = replace(kinds, checkpoint=Checkpointing(name, known[name]))
    if kinds.container is not None:
        if (wrapper := settings.execution.container) is None:
            raise Refused("this site runs no containers: rota.yaml has no execution.container")
        kinds = replace(kinds, container=replace(kinds.container, wrapper=wrapper))
    if kinds.vm is not None:
        kinds = replace(kinds, vm=replace(kinds.vm, launcher=settings.execution.vm_launcher))
    return replace(spec, kinds=kinds, request=replace(request, capabilities=tuple(_needs(kinds))))


def _needs(kinds: Kinds) -> Iterator[tuple[str, str]]:
    staging = kinds.staging
    flags = {
        "has_deferral": kinds.deferral,
        "has_file_transfer": staging,
        "has_encryption": staging and staging.encrypt_patterns,
        "has_java": kinds.java,
        "has_vm": kinds.vm,
        "has_tool_daemons": kinds.tool,
    }
    yield from ((name, "true") for name, is_needed in flags.items() if is_needed)
    if staging is not None and staging.schemes:
        yield "transfer_schemes", "&".join(sorted(staging.schemes))

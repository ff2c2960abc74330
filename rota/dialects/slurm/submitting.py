"""Holds what `sbatch`, `srun` and `salloc` share: their help, and sending a job to the cluster."""

import time

from rota.client.submit.inherited import current_umask
from rota.client.submit.sending import for_cluster
from rota.dialects.slurm import Fields
from rota.dialects.slurm.errors import print_line, print_version, print_warnings
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.translation import Translation
from rota.dialects.slurm.rejections import JobRejected, in_slurm_terms
from rota.model.errors import Invalid, Refused
from rota.protocol.connection import GatewayClient

_USAGE = {
    "sbatch": "[OPTION...] [SCRIPT [ARG...]]",
    "srun": "[OPTION...] COMMAND...",
    "salloc": "[OPTION...] [COMMAND...]",
}


def has_answered_help(given: GivenOptions) -> bool:
    if "version" in given:
        print_version()
    elif "help" in given or "usage" in given:
        _print_help(given)
    return bool(given.keys() & {"version", "help", "usage"})


def _print_help(given: GivenOptions) -> None:
    import textwrap

    def listed(names: list[str]) -> str:
        spellings = []
        for name in sorted(names):
            letter, kind = given.table.syntax[name]
            value = {"=": "=X", "?": "[=X]"}.get(kind, "")
            spellings.append((f"-{letter}|" if letter else "") + f"--{name}{value}")
        text = " ".join(spellings)
        return textwrap.fill(
            text, 79, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )

    print(f"Usage: {given.command} {_USAGE[given.command]}")
    print(f"\nThis is rota's {given.command}. These options mean what they do in Slurm:")
    print(listed(list(given.table.honoured)))
    print(f"\nThese have no effect, and get a warning:\n{listed(list(given.table.tuning))}")
    print(f"\nThese are refused:\n{listed(list(given.table.refused))}")


def send(
    gateway: GatewayClient,
    given: GivenOptions,
    translation: Translation,
    fields: Fields,
    script: bytes = b"",
) -> str | None:
    """Returns the job's id, or None with --test-only. `fields` has the command and its options."""
    op = "dry_run" if "test-only" in given else "submit"
    fields = {"cwd": translation.folder, "umask": current_umask(), **fields}
    fields["dialect"] = translation.dialect_fields(array=fields["options"].get("array"))
    notes = [*given.tuning_warnings(), *translation.notes]
    try:
        fields = for_cluster(gateway, fields, notes, is_dry_run=op == "dry_run")
        reply = _send(gateway, op, script, fields, notes)
    except (Invalid, Refused) as refusal:
        print_warnings(given.command, notes)  # An option that has no effect may be the cause.
        raise JobRejected.of(refusal) from None
    print_warnings(given.command, [*notes, *map(in_slurm_terms, reply["notes"])])
    if op == "submit":
        return str(reply["id"])
    _print_start(given.command, translation, reply)
    return None


def _send(
    gateway: GatewayClient, op: str, script: bytes, fields: Fields, notes: list[str]
) -> Fields:
    """Only the scheduler knows whether the partition gives the job a time limit to be warned of."""
    try:
        return dict(gateway.change(op, script, **fields))
    except Refused as refusal:
        if not str(refusal).startswith("--signal warns"):
            raise
    notes.append("--signal has no effect, since the job has no longer --time")
    options = {name: value for name, value in fields["options"].items() if "signal" not in name}
    return dict(gateway.change(op, script, **fields | {"options": options}))


def _print_start(command: str, translation: Translation, reply: Fields) -> None:
    options, start = translation.options, reply["expected_start"]
    when = "Unknown" if start is None else time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(start))
    job = f"Job {translation.site['next_job_id']} to start at {when}"
    partition = f" in partition {options['queue']}" if "queue" in options else ""
    cpus = options["ranks"] * options["rank_cpus"]
    print_line(f"{command}: {job} using {cpus} processors{partition}")

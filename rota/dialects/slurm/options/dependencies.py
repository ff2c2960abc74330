"""Translates the value of `--dependency`, such as `afterok:12:13,singleton`."""

from rota.dialects.slurm import Fields
from rota.dialects.slurm.job_ids import find_ids
from rota.model.errors import Invalid
from rota.protocol.connection import GatewayClient

# rota's option for each of Slurm's types
TYPES = {
    "afterok": "after",
    "afterany": "after_any",
    "afternotok": "after_failure",
    "after": "after_start",
    "aftercorr": "after_each",
}


def dependency_options(text: str, gateway: GatewayClient) -> Fields:
    if "?" in text or "+" in text:
        what = "a choice of dependencies (?)" if "?" in text else "a delay (+)"
        raise Invalid(f"rota cannot honour {what} in --dependency")
    options: Fields = {}
    for entry in text.split(",") if text.strip() not in ("", "0") else ():
        kind, *jobs = entry.strip().split(":")
        if kind.lower() == "singleton" and not jobs:
            options["one_at_a_time"] = True
            continue
        if kind[:1].isdigit() and not jobs:
            kind, jobs = "afterany", [kind]
        if kind.lower() not in TYPES or not jobs or not all(jobs):
            known = f"{', '.join(TYPES)} and singleton"
            raise Invalid(f'write "{entry:.200}" as TYPE:JOB[:JOB...]; the types are {known}')
        for job in find_ids(gateway, jobs):
            if not job.exists or job.step is not None:
                raise Invalid(f"there is no job {job.text}")
            options.setdefault(TYPES[kind.lower()], []).extend(job.rota_ids)
    return options

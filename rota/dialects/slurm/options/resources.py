"""Translates features, licences, generic resources and temporary space into named resources."""

import re

from rota.dialects.headers.site_resources import FEATURES, feature_requests
from rota.dialects.slurm import Fields
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.geometry import generic_resources
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.rejections import JobRejected

_INVALID = {
    "gres": "Invalid generic resource (gres) specification",
    "licenses": "Invalid license specification",
}


def resource_options(given: GivenOptions, site: Fields) -> Fields:
    wanted = _features(given, "constraint", site)
    licences = given.read("licenses", values.typed_counts) if given.get("licenses") else None
    for option, entries in (("gres", generic_resources(given)), ("licenses", licences or [])):
        for name, kind, count in (each for each in entries if each[0] != "gpu"):
            resource = resource_name(name, kind)
            if resource not in site["types"] and resource not in site["aliases"]:
                cause = f'{given.at(option)}--{option}: rota.yaml has no resource "{resource}"'
                raise JobRejected(_INVALID[option], cause)
            wanted.append((resource, str(count)))
    if space := given.read("tmp", values.megabytes):
        wanted.append(("scratch_free", f"{space}M"))
    options = {"resource": wanted, "prefer": _features(given, "prefer", site)}
    return {name: value for name, value in options.items() if value}


def resource_name(name: str, kind: str | None = None) -> str:
    """Returns rota's name for a licence or a generic resource."""
    return re.sub(r"\W", "_", f"{name}_{kind}" if kind else name)


def _features(given: GivenOptions, option: str, site: Fields) -> list[tuple[str, str]]:
    if not (text := given.get(option, "").strip()):
        return []
    if "*" in text or "[" in text:
        raise given.refusal(option, "rota has no counts (*) or matching alternatives ([])")
    if (requests := feature_requests(text.replace(",", "&"), site)) is None:
        how = f'a resource "{FEATURES}" of type list; for a type of GPU, use --gpus=TYPE:COUNT'
        cause = f"{given.at(option)}--{option} needs rota.yaml to have {how}"
        raise JobRejected("Invalid feature specification", cause)
    return requests

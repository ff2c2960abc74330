"""Translates `select[...]`, the conditions that a job's hosts must meet."""

import re

from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry
from rota.dialects.headers.site_resources import resource_type
from rota.dialects.lsf import values
from rota.protocol.options.value_types import host_list

# rota's resource for each size of which a host must have at least some amount
_SIZES = {"mem": "mem_free", "maxmem": "mem_total", "tmp": "scratch_free", "swp": "swap_free"}
_TUNING = ("type", "ut", "r15s", "r1m", "r15m", "pg", "io", "ls", "it", "cpuf", "status", "ncpus")
_COMPARISON = r"""(\w+)(==|=|!=|>=|>|<=|<)['"]?([\w.+*-]+)['"]?"""


def add_selection(job: NewJob, entry: Entry) -> None:
    for condition in _conditions(re.sub(r"\s", "", entry.value)):
        if found := re.fullmatch(_COMPARISON, condition):
            _add_comparison(job, found[1], found[2], entry.part(found[1], found[3]))
        elif re.fullmatch(r"[\w.!&|()-]+", condition):
            expression = condition.replace("&&", "&").replace("||", "|")
            entry.with_value(expression).read(job.resources.add_features)
        else:
            raise entry.refusal(
                f'rota cannot honour "{condition:.200}"; only && can join comparisons'
            )


def _conditions(text: str) -> list[str]:
    """Splits an expression at each && that is outside brackets, unless a || is outside too."""
    depth, cuts, is_enclosed = 0, [], text.startswith("(")
    for found in re.finditer(r"[()]|&&|\|\|", text):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth == 0 and found[0] == "||":
            return [text]
        if depth == 0 and found[0] == "&&":
            cuts.append(found.start())
        is_enclosed = is_enclosed and (depth > 0 or found.end() == len(text))
    if is_enclosed and text.endswith(")"):
        return _conditions(text[1:-1])
    if not cuts:
        return [text] if text else []
    spans = zip([-2, *cuts], [*cuts, len(text)], strict=True)
    return [each for start, end in spans for each in _conditions(text[start + 2 : end])]


def _add_comparison(job: NewJob, name: str, relation: str, entry: Entry) -> None:
    layout, kind = job.layout, resource_type(name, job.site)
    is_equal, is_at_least = relation in ("=", "=="), relation in (">", ">=")
    if name == "hname" and (is_equal or relation == "!="):
        (layout.named_hosts if is_equal else layout.excluded_hosts).extend(entry.read(host_list))
    elif name in _SIZES and is_at_least:
        size = entry.read(values.size)
        if name != "mem" or size > max(layout.host_memory, layout.rank_memory, layout.job_memory):
            job.resources.add(_SIZES[name], f"{size}B")
    elif kind in ("string", "list") and (is_equal or relation == "!="):
        job.resources.add(name, entry.value if is_equal else f"!{entry.value}")
    elif kind in ("number", "size") and is_at_least:
        job.resources.add(name, f"{entry.read(values.size)}B" if kind == "size" else entry.value)
    elif name in _TUNING or (name == "ngpus" and (layout.host_gpus or layout.rank_gpus)):
        if entry.value != "any" and name != "ngpus":
            job.given.ignore(entry)
    elif kind is None and name not in (*_SIZES, "hname"):
        raise entry.refusal("rota.yaml has no such resource")
    else:
        raise entry.refusal(f"rota cannot compare it with {relation}")

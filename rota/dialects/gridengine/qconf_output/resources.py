"""Formats `qconf -sc` and `-se`: the resources that jobs can request, and their values on hosts."""

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.config_name_mapping import CLUSTER_SLOTS, COMPLEXES, HOST_SLOTS
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.settings_lookup import Site
from rota.dialects.gridengine.resource_aliases import RESOURCES, TYPE_OF_MEANING

Row = tuple[str, ...]

_HEADINGS = ("#name", "shortcut", "type", "relop", "requestable", "consumable", "default")
_WIDTHS = (20, 11, 10, 6, 12, 11, 9)
_LOADS = tuple(f"{per}load_{span}" for per in ("", "np_") for span in ("short", "avg", "long"))
_REPORTED = (
    "arch", "cpu", "num_proc", "mem_total", "mem_free", "mem_used", "swap_free", "swap_used",
    *_LOADS,
)  # fmt: skip
_TYPES = {"size": "MEMORY", "time": "TIME", "flag": "BOOL", "string": "STRING", "number": "INT"}
_NO_DEFAULT = {"STRING": "NONE", "HOST": "NONE", "TIME": "0:0:0"}
_CONSUMABLE = {"slot": "YES", "job": "JOB", "host": "HOST"}


def complexes(site: Site) -> list[str]:
    settings, rows = site.settings, {}
    for name, meaning in settings["gridengine"]["resources"].items():
        if meaning != "ignored":
            kind = _TYPES[TYPE_OF_MEANING.get(meaning, "string")]
            rows[name] = _plain_row(name, kind, "==" if kind == "STRING" else "<=")
    for name, each in COMPLEXES.items():
        is_ignored = settings["gridengine"]["resources"].get(name) == "ignored"
        if name in _REPORTED or (name in RESOURCES and not is_ignored):
            rows[name] = _plain_row(*each)
    urgency = layout.number(settings["urgency"]["cpus"])
    rows["slots"] = "s", "INT", "<=", "YES", "YES", "1", urgency
    for name, resource in settings["resources"].items():
        rows[name] = _row(site, name, resource)

    table = [(*_HEADINGS, "urgency "), *((name, *rows[name]) for name in sorted(rows))]
    widths = [max(least, *(len(row[at]) + 1 for row in table)) for at, least in enumerate(_WIDTHS)]
    heading, *lines = ("".join(map(str.ljust, row, [*widths, 0])) for row in table)
    ending = "# >#< starts a comment but comments are not saved across edits --------"
    return [heading, "#".ljust(len(heading), "-"), *lines, ending]


def _plain_row(shortcut: str, kind: str, relation: str) -> Row:
    return shortcut, kind, relation, "YES", "NO", _NO_DEFAULT.get(kind, "0"), "0"


def _row(site: Site, name: str, resource: Fields) -> Row:
    standard, ours = COMPLEXES.get(name), site.type_of(name)
    texts = [resource["default"], resource["cluster"]]
    texts += [*resource["hosts"].values(), *resource["queues"].values()]
    is_whole = all(text is None or text.lstrip("-").isdigit() for text in texts)
    kind = "DOUBLE" if ours == "number" and not is_whole else _TYPES[ours]
    relation = "==" if ours in ("flag", "string") else "<="
    if standard and not resource["type"]:
        kind, relation = standard.type, standard.relation
    elif name in _REPORTED:
        relation = COMPLEXES[name].relation
    consumable = _CONSUMABLE[resource["per"]] if resource["consumable"] else "NO"
    default = resource["default"]
    return (
        (*resource["aliases"], name)[0],
        kind,
        "EXCL" if resource["exclusive"] else resource["relation"] or relation,
        "FORCED" if resource["forced"] else "YES",
        "YES" if resource["exclusive"] else consumable,
        layout.resource_value(ours, default) if default else _NO_DEFAULT.get(kind, "0"),
        layout.number(resource["urgency"]),
    )


def host(site: Site, word: str) -> list[str]:
    name = word if word == "global" else site.find_host(word)
    if name is None:
        raise CommandError(f'can\'t resolve hostname "{word}"')
    values, scaling = {}, {}
    for key, resource in site.settings["resources"].items():
        if name != "global":
            for hosts in site.matching(resource["hosts"], name):
                values[key] = resource["hosts"][hosts]
            for hosts in site.matching(resource["scaling"], name):
                scaling[key] = f"{resource['scaling'][hosts]:f}"
        elif resource["cluster"] is not None:
            values[key] = resource["cluster"]

    joined = site.hosts.get(name)
    unset = ("user_lists", "xuser_lists", "projects", "xprojects", "usage_scaling")
    shown = {
        "hostname": name,
        "load_scaling": layout.pair_list(scaling),
        "complex_values": layout.pair_list(site.formatted(values) | _slots(site, name)),
        "load_values": layout.pair_list(_load_values(joined) if joined else {}),
        "processors": joined["cpus"] if joined else 0,
        **dict.fromkeys((*unset, "report_variables"), "NONE"),
    }
    return layout.key_lines(shown, 22)


def _slots(site: Site, host: str) -> dict[str, str]:
    """Reads the `slots` of a host back from the quota that the importer has made of them."""
    name = CLUSTER_SLOTS if host == "global" else HOST_SLOTS
    for quota in site.settings["quotas"]:
        if quota["enabled"] and quota["name"] == name:
            for rule in quota["rules"] or [quota]:
                if "cpus" in rule["limit"] and site.covers(rule["hosts"] or ["*"], host):
                    return {"slots": rule["limit"]["cpus"]}
    return {}


def _load_values(host: Fields) -> dict[str, str]:
    load, sizes = host["load"], {"mem_total": host["memory"]}
    reports = {"num_proc": str(host["cpus"])}
    if load:
        averages = load["load_averages"]
        figures = [*averages, *(each / max(host["cpus"], 1) for each in averages)]
        reports |= {name: f"{figure:f}" for name, figure in zip(_LOADS, figures, strict=True)}
        reports["cpu"] = f"{load['cpu_percent']:f}"
        reports |= {name: str(value) for name, value in load["sensors"].items()}
        sizes["mem_free"] = load["memory_available"]
        sizes["swap_used"], sizes["swap_free"] = load["swap_used"], load["swap"] - load["swap_used"]
    return reports | {name: f"{size / 2**20:f}M" for name, size in sizes.items()}

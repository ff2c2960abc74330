"""Defines the presets, which are named sets of defaults for job order and backfill."""

from typing import Any

from rota.config.yaml_document import Value

_UNLIMITED = str(2**31 - 1)
_BY_ARRIVAL = {"policy": "one_list"}
_RESERVE_FIRST = {"reservations": "1", "offset": "0s"}
_RESERVE_ALL = {"reservations": _UNLIMITED, "alike": _UNLIMITED, "offset": "0s", "keep": "true"}
PRESETS: dict[str, dict[str, dict[str, str]]] = {
    "fcfs": {"order": {"policy": "strict_fifo"}, "backfill": {"reservations": "0"}},
    "easy": {"order": _BY_ARRIVAL, "backfill": _RESERVE_FIRST},
    "conservative": {"order": _BY_ARRIVAL, "backfill": _RESERVE_ALL},
    "predictive": {
        "order": {"policy": "predictive"},
        "backfill": _RESERVE_FIRST,
        "tickets": {"share_tree": "0"},
    },
}


def with_preset(given: Value) -> Any:
    """Adds the preset's defaults to a file's keys. A share tree in the file keeps fair share on."""
    if not isinstance(given, dict) or not isinstance(name := given.get("preset"), str):
        return given
    shares, merged = given.get("shares"), dict(given)
    for key, defaults in PRESETS.get(name, {}).items():
        has_tree = key == "tickets" and isinstance(shares, dict) and shares.get("tree")
        if isinstance(section := given.get(key) or {}, dict) and not has_tree:
            merged[key] = {**defaults, **section}
    return merged

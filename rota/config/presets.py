"""Named sets of defaults for the keys that decide on order and backfill."""

from typing import Any

from rota.config.yaml_document import Value

_ALL = str(2**31 - 1)
_BY_ARRIVAL = {"policy": "one_list"}
PRESETS: dict[str, dict[str, dict[str, str]]] = {
    "fcfs": {"order": {"policy": "strict_fifo"}, "backfill": {"reservations": "0"}},
    "easy": {"order": _BY_ARRIVAL, "backfill": {"reservations": "1", "offset": "0s"}},
    "conservative": {
        "order": _BY_ARRIVAL,
        "backfill": {"reservations": _ALL, "alike": _ALL, "offset": "0s", "keep": "true"},
    },
    "predictive": {
        "order": {"policy": "predictive"},
        "backfill": {"reservations": "1", "offset": "0s"},
        "tickets": {"share_tree": "0"},
    },
}


def with_preset(given: Value) -> Any:
    """A key that the file gives beats the preset's, and a share tree in it keeps fair share on."""
    if not isinstance(given, dict) or not isinstance(name := given.get("preset"), str):
        return given
    shares, merged = given.get("shares"), dict(given)
    for key, defaults in PRESETS.get(name, {}).items():
        has_tree = key == "tickets" and isinstance(shares, dict) and shares.get("tree")
        if isinstance(section := given.get(key) or {}, dict) and not has_tree:
            merged[key] = {**defaults, **section}
    return merged

"""Gives the `gridengine` section of a site that has no `rota.yaml`, without loading pydantic."""

from rota.dialects.gridengine import Fields


def section() -> Fields:
    return {"request": [], "resources": {}, "per_slot": {}, "environments": {}}

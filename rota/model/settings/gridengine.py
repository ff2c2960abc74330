"""What the Grid Engine commands need to know of a site."""

from msgspec import Struct, field

from rota.model.units import Moment


class GridEngineSettings(Struct, frozen=True):
    request: tuple[str, ...] = ()  # the lines of the site's sge_request
    resources: dict[str, str] = field(default_factory=dict)  # what more names of `-l` mean
    per_slot: dict[str, bool] = field(default_factory=dict)  # by name of memory or GPUs
    environments: dict[str, str] = field(default_factory=dict)  # more names for `-pe`


class EarlierUsage(Struct, frozen=True):
    """What an account had used under another scheduler, as decayed at a moment."""

    user: str
    usage: float
    at: Moment
    project: str | None = None

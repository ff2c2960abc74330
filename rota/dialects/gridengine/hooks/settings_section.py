"""Defines and checks the `gridengine` section of `rota.yaml`."""

from typing import Annotated

from rota.config.error_messages import Mistakes, unknown
from rota.config.value_types import Name, OneOrMore, OrEmptyDict, SchemaHint, Section, one_of
from rota.dialects.gridengine.resource_aliases import MEANINGS
from rota.model.settings.site import Settings

_Meaning = Annotated[str, one_of("meaning", MEANINGS), SchemaHint(enum=list(MEANINGS))]


class GridEngine(Section):
    request: Annotated[list[str], OneOrMore] = []  # the lines of the site's sge_request
    resources: Annotated[dict[Name, _Meaning], OrEmptyDict] = {}  # what the site's names in -l mean
    per_slot: Annotated[dict[Name, bool], OrEmptyDict] = {}  # whether a name in -l counts per slot
    environments: Annotated[dict[Name, Name], OrEmptyDict] = {}  # the site's other names for -pe


SECTION = GridEngine


def cross_check(settings: Settings) -> Mistakes:
    known = settings.parallel_environments
    for name, environment in settings.gridengine["environments"].items():
        if environment not in known:
            path = "gridengine", "environments", name
            yield path, unknown("parallel environment", environment, known)

"""The `gridengine` section of `rota.yaml`."""

from typing import Annotated

from pydantic import AfterValidator

from rota.config.value_types import Name, OneOrMore, OrEmpty, Section, Shape
from rota.dialects.gridengine.standard_names import MEANINGS
from rota.model.errors import Invalid, suggestion


def _meaning(word: str) -> str:
    if word not in MEANINGS:
        raise Invalid(f'a name cannot mean "{word}"{suggestion(word, MEANINGS)}')
    return word


class GridEngine(Section):
    request: Annotated[list[str], OneOrMore] = []
    resources: Annotated[
        dict[Name, Annotated[str, AfterValidator(_meaning), Shape(enum=list(MEANINGS))]], OrEmpty
    ] = {}
    per_slot: Annotated[dict[Name, bool], OrEmpty] = {}
    environments: Annotated[dict[Name, Name], OrEmpty] = {}

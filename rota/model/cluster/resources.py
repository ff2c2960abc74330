"""Defines named resources: their types, their values, and when a value satisfies a request."""

import math
import operator
from collections.abc import Callable, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from rota.model.cluster.capabilities import CAPABILITIES
from rota.model.errors import Invalid, Refused, did_you_mean
from rota.model.units import format_duration, format_size, parse_duration, parse_size
from rota.model.wildcards import evaluate_expression, matches, patterns_in

Value = float | str | bool
RequestedResources = tuple[tuple[str, str], ...]  # names and values as written, sorted by name

NO_VALUE = "<none>"  # A request for this string matches the hosts that have no value.
NUMERIC_TYPES = ("number", "size", "time")
RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MAX_NUMBER = 2.0**62


class Resource(Struct, frozen=True):
    """The definition of a resource. Its values are text, since their meaning depends on `type`."""

    type: str | None = None
    relation: str | None = None  # The request is on its left, and the host's value on its right.
    consumable: bool = False
    per: str = "job"
    default: str | None = None
    aliases: tuple[str, ...] = ()
    forced: bool = False
    exclusive: bool = False
    urgency: float = 0.0
    cluster_wide: bool = False  # A sensor's report applies to the cluster, and not to one host.
    cluster: str | None = None
    hosts: dict[str, str] = field(default_factory=dict)
    queues: dict[str, str] = field(default_factory=dict)
    scaling: dict[str, float] = field(default_factory=dict)  # factors for reported values, by host

    def parse(self, text: str) -> Value:
        match self.type:
            case "string" | "list":
                patterns_in(text)
                return text
            case "flag" if text.lower() in _FLAGS:
                return _FLAGS[text.lower()]
            case "flag":
                raise Invalid(f'"{text}" is neither true nor false')
        try:
            read = {"size": parse_size, "time": parse_duration}.get(self.type or "", float)
            number = float(read(text))
        except Invalid:
            raise
        except ValueError:
            number = math.nan
        if not abs(number) < _MAX_NUMBER:
            raise Invalid(f'"{text}" is not a number')
        if self.consumable and (number < 0 or 0 < number < 0.001):
            raise Invalid(f"an amount is 0, or from 0.001 up, and not {text}")
        return number

    def format(self, value: Value) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, str):
            return value
        if self.type == "size" and value > 0:
            return format_size(value)
        return format_duration(value) if self.type == "time" else f"{value:.10g}"

    def relation_holds(self, left: Value, right: Value) -> bool:
        """Compares a request with a value. For strings and lists, `left` is an expression."""
        if self.type == "list":
            return evaluate_expression(str(left), str(right).split(",").__contains__)
        if isinstance(left, str):
            return matches(left, str(right)) == (self.relation == "==")
        return not isinstance(right, str) and RELATIONS[self.relation or "=="](left, right)


_LOAD = Resource("number", ">=")
_FREE_SIZE, _USED_SIZE = Resource("size", "<="), Resource("size", ">=")
BUILT_IN = {
    "hostname": Resource("string", "=="),
    "arch": Resource("string", "=="),
    "qname": Resource("string", "=="),
    "num_proc": Resource("number", "=="),
    "cpus_free": Resource("number", "<="),
    "cpus_used": _LOAD,
    "cpu": _LOAD,
    **{f"{per}load_{span}": _LOAD for per in ("", "np_") for span in ("short", "avg", "long")},
    "mem_total": _FREE_SIZE,
    "mem_free": _FREE_SIZE,
    "mem_used": _USED_SIZE,
    "swap_free": _FREE_SIZE,
    "swap_used": _USED_SIZE,
    "scratch_free": _FREE_SIZE,
    **{
        name: Resource(each.type, "<=" if each.type == "number" else "==")
        for name, each in CAPABILITIES.items()
    },
}

# These resources keep their values for as long as a host is up.
STATIC_RESOURCES = frozenset({"hostname", "arch", "num_proc", "mem_total", *CAPABILITIES})


class ResourceCatalog:
    """Holds the built-in resources and the site's, each with its type and relation filled in."""

    def __init__(self, own: Mapping[str, Resource]) -> None:
        self.site_defined = {name: _with_defaults(name, resource) for name, resource in own.items()}
        self.resources = BUILT_IN | self.site_defined
        self._names = {alias: name for name, each in own.items() for alias in each.aliases}
        self._names |= {name: name for name in self.resources}

    def __getitem__(self, name: str) -> Resource:
        return self.resources[name]

    def name_of(self, word: str) -> str:
        if word not in self._names:
            raise Refused(f'there is no resource "{word}"{did_you_mean(word, self._names)}')
        return self._names[word]

    def read(self, word: str, text: str) -> tuple[str, Value]:
        name = self.name_of(word)
        try:
            return name, self.resources[name].parse(text)
        except Invalid as error:
            raise Refused(f"{word}: {error}") from None


def _with_defaults(name: str, resource: Resource) -> Resource:
    usual = BUILT_IN.get(name, Resource("flag" if resource.exclusive else "number"))
    kind = resource.type or usual.type
    relation = resource.relation or usual.relation or ("<=" if kind in NUMERIC_TYPES else "==")
    return replace(resource, type=kind, relation=relation)

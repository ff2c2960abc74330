"""Parses the output of `qconf` into dumps, one per object. A dump's content tells its kind."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rota.dialects.gridengine.importer.field_values import Field
from rota.model.errors import Invalid

Line = tuple[str, str]  # its file:line and its text

_KIND_BY_FIRST_KEY = {
    "qname": "queue",
    "hostname": "host",
    "group_name": "host group",
    "pe_name": "parallel environment",
    "ckpt_name": "checkpoint environment",
    "calendar_name": "calendar",
    "algorithm": "scheduler",
    "execd_spool_dir": "cluster",
    "id": "share node",
    "name": "",  # A later key tells the kind.
}
_KIND_BY_LATER_KEY = {"entries": "access list", "acl": "project", "default_project": "user"}
_COLUMNS = ("name", "shortcut", "type", "relop", "requestable", "consumable", "default", "urgency")
_COMPLEX = re.compile(r"\S+\s+\S+\s+[A-Za-z]+\s+(==|!=|<=?|>=?|EXCL)\s")


@dataclass
class Dump:
    """One object of the cell. The importer takes out the `fields` that it has carried over."""

    kind: str
    name: str
    place: str
    fields: dict[str, Field] = field(default_factory=dict)
    rules: list[Field] = field(default_factory=list)  # of a quota

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()

    def take(self, key: str, otherwise: str | None = "NONE") -> Field:
        if key in self.fields:
            return self.fields.pop(key)
        if otherwise is None:
            raise Invalid(f'{self.place}: {self} has no "{key}"; is the dump cut short?')
        return Field(key, otherwise, self.place)

    def content(self) -> list[tuple[str, list[str]]]:
        """Returns what two dumps of one object must agree on. Load values change all the time."""
        kept = (each for each in (*self.fields.values(), *self.rules) if each.key != "load_values")
        return [(each.key, each.words()) for each in kept]


@dataclass
class Cell:
    dumps: dict[str, dict[str, Dump]] = field(default_factory=dict)  # by kind and name
    listed: dict[str, list[str]] = field(default_factory=dict)  # by kind
    request: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def all(self, kind: str) -> dict[str, Dump]:
        return self.dumps.get(kind, {})

    def read(self, text: str, source: str) -> bool:
        """Adds the dumps in the text, and returns whether there were any."""
        dumps = list(_dumps(text, source))
        for dump in dumps:
            first = self.dumps.setdefault(dump.kind, {}).setdefault(dump.name, dump)
            if first.content() != dump.content():
                raise Invalid(f"{dump.place}: {dump} is at {first.place} too, with other values")
        return bool(dumps)


def lines_of(text: str, source: str) -> Iterator[Line]:
    """Skips comments, and joins each line that ends in a backslash to the next."""
    place, parts = "", list[str]()
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = raw.replace("\xa0", " ").strip(" \t\f\x1a\ufeff\u200b")
        if not line or line.startswith("#"):
            continue
        if not parts:
            place = f"{source}:{number}"
        parts.append(line.removesuffix("\\").rstrip())
        if not line.endswith("\\"):
            yield place, " ".join(parts)
            parts = []
    if parts:
        yield place, " ".join(parts) + " \\"


def _dumps(text: str, source: str) -> Iterator[Dump]:
    lines = list(lines_of(text, source))
    if not lines:
        return
    heading = re.match(r"\s*#?([\w.-]+):\s*$", text, re.MULTILINE)
    if heading and heading[1] != "global" and _field(lines[0]).key not in _KIND_BY_FIRST_KEY:
        return  # This is the configuration of a single host, which rota does not import.
    if lines[0][1] == "global:":
        del lines[0]
    if not lines:
        return

    if lines[0][1] == "{":
        yield from _quotas(lines)
    elif _COMPLEX.match(lines[0][1]):
        yield from map(_complex, lines)
    elif (first := _field(lines[0])).key in _KIND_BY_FIRST_KEY and first.text:
        for dump in _objects(lines):
            if heading and heading[1] != "global" and dump.kind == "cluster":
                return
            yield dump


def _field(line: Line) -> Field:
    key, *rest = re.split(r"\s*=\s*|\s+", line[1], maxsplit=1)
    return Field(key, "".join(rest), line[0])


def _add(dump: Dump, entry: Field) -> None:
    if not entry.text:
        raise entry.error("the value is missing")
    if entry.text.endswith("\\"):
        raise entry.error("the line ends in a backslash, but the file ends there")
    if entry.key in dump.fields:
        raise entry.error(f"it is at {dump.fields[entry.key].place} already")
    dump.fields[entry.key] = entry


def _objects(lines: list[Line]) -> list[Dump]:
    """A file can hold several objects, one after the other."""
    dumps: list[Dump] = []
    previous = ""
    for entry in map(_field, lines):
        if (previous, entry.key) == ("qname", "hostname"):
            dumps[-1].kind, dumps[-1].name = "queue instance", f"{dumps[-1].name}@{entry.text}"
        elif entry.key in _KIND_BY_FIRST_KEY and (previous, entry.key) != ("id", "name"):
            kind = _KIND_BY_FIRST_KEY[entry.key]
            if not entry.text:
                raise entry.error("the value is missing")
            is_single = kind in ("scheduler", "cluster")
            dumps.append(Dump(kind, "" if is_single else entry.text, entry.place))
        else:
            _add(dumps[-1], entry)
            dumps[-1].kind = dumps[-1].kind or _KIND_BY_LATER_KEY.get(entry.key, "")
        previous = entry.key

    for dump in dumps:
        if not dump.kind:
            problem = "is not a complete user, project or access list; is the dump cut short?"
            raise Invalid(f'{dump.place}: "{dump.name}" {problem}')
    return dumps


def _complex(line: Line) -> Dump:
    place, words = line[0], line[1].split()
    if len(words) < len(_COLUMNS):
        raise Invalid(f"{place}: expected the columns {', '.join(_COLUMNS)}")
    fields = {key: Field(key, word, place) for key, word in zip(_COLUMNS, words, strict=False)}
    return Dump("complex", fields.pop("name").text, place, fields)


def _quotas(lines: list[Line]) -> Iterator[Dump]:
    dump: Dump | None = None
    for place, text in lines:
        if (text == "{") != (dump is None):
            brace = "}" if dump else "{"
            raise Invalid(f'{place}: expected "{brace}" before this line')
        if dump is None:
            dump = Dump("quota", "", place)
        elif text == "}":
            dump.name = dump.take("name", None).text
            yield dump
            dump = None
        elif (entry := _field((place, text))).key == "limit":
            dump.rules.append(entry)
        else:
            _add(dump, entry)
    if dump is not None:
        raise Invalid(f'{dump.place}: this "{{" is never closed')

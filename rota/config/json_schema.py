"""Generates the JSON Schema of `rota.yaml`, for editors.

pydantic's own schema would describe the settings after they are read, with durations as numbers.
This one describes the file as a YAML 1.2 parser types it. rota reads every scalar as text, so a
name may look like a number, and a number may be in quotes. The schema accepts all that rota does,
and leaves to `rota config check` the rules that it cannot state, such as those between keys.
"""

from collections.abc import Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from rota.config.sections.queues import OrQueueName
from rota.config.site_file import SiteFile
from rota.config.value_types import OneOrMore, OrEmptyDict, OrEmptyList, SchemaHint, Section

Schema = dict[str, Any]


def _in_any_case(*words: str) -> str:
    spelled = ("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in words)
    return "|".join(spelled)


_TRUTH = _in_any_case("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n")
_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_FORMS: dict[str, Schema] = {
    "text": {"type": ["string", "number", "boolean"]},
    "whole_number": {"type": ["integer", "string"], "pattern": r"^ *[+-]?[0-9][0-9_]*(\.0+)? *$"},
    "number": {"type": ["number", "string"], "pattern": r"^ *[+-]?[0-9_.]+([eE][+-]?[0-9]+)? *$"},
    "boolean": {
        "anyOf": [
            {"type": "boolean"},
            {"enum": [0, 1]},
            {"type": "string", "pattern": f"^([01]|{_TRUTH})$"},
        ]
    },
    "duration": {
        "description": "Such as 90s, 5m, 1h30m, 7d or 1:30:00",
        "type": ["string", "integer"],
        "pattern": f"^ *(0|[0-9]+(:[0-5]?[0-9]){{2}}|({_NUMBER} ?([mM][sS]|[wdhmsWDHMS]) ?)+) *$",
        "minimum": 0,
        "maximum": 0,  # the only number that needs no unit
    },
    "number_or_percentage": {
        "description": "Such as 8 or 25%",
        "type": ["integer", "string"],
        "pattern": "^[0-9]+ ?%?$",
        "minimum": 0,
    },
    "size": {
        "description": "Such as 512M, 1.5G or 4GiB",
        "type": "string",
        "pattern": f"^ *{_NUMBER} ?([kmgtpKMGTP][iI]?[bB]?|[bB]) *$",
    },
}
_FORM_OF_TYPE = {str: "text", int: "whole_number", float: "number", bool: "boolean"}
_BOUNDS = {"ge": "minimum", "le": "maximum", "lt": "exclusiveMaximum", "pattern": "pattern"}
_EMPTY: Schema = {"type": "null"}


def json_schema() -> Schema:
    definitions = dict(_FORMS)
    site = _section(SiteFile, definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "rota.yaml",
        **site,
        "$defs": definitions,
    }


def _section(section: type[Section], definitions: Schema) -> Schema:
    defaults = section.model_construct().model_dump()
    keys = {}
    for key, field in section.model_fields.items():
        keys[key] = _value(field.annotation, field.metadata, definitions)
        if not field.is_required() and not isinstance(field.default, Section):
            keys[key] |= {"default": defaults[key]}

    schema = {"type": ["object", "null"], "properties": keys, "additionalProperties": False}
    if required := [key for key, field in section.model_fields.items() if field.is_required()]:
        schema |= {"type": "object", "required": required}
    return schema


def _value(annotation: Any, metadata: Iterable[object], definitions: Schema) -> Schema:
    """`metadata` is what `Annotated` has added to the type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _value(arguments[0], [*arguments[1:], *metadata], definitions)
    metadata = list(_flattened(metadata))
    hints = [entry for entry in metadata if isinstance(entry, SchemaHint)]

    if written_as := next((hint.written_as for hint in hints if hint.written_as), None):
        if written_as in _FORMS:
            return _reference(written_as)
        return _value(written_as, [], definitions)
    if origin in (Union, UnionType):
        return _either(*(_value(each, [], definitions) for each in arguments))
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return _list(_value(arguments[0], [], definitions), metadata)
    if origin is dict:
        return _names(_value(arguments[1], [], definitions), metadata)
    if annotation is NoneType:
        return _EMPTY
    if annotation in _FORM_OF_TYPE:
        return _reference(_FORM_OF_TYPE[annotation]) | _bounds(metadata)

    name = annotation.__name__.lstrip("_")
    if name not in definitions:
        definitions[name] = {}  # This ends the recursion if a section contains itself.
        definitions[name] = _section(annotation, definitions)
    section = _reference(name)
    return _either(section, _reference("text")) if OrQueueName in metadata else section


def _list(item: Schema, metadata: list[object]) -> Schema:
    schema = {"type": "array", "items": item}
    if OneOrMore in metadata:
        alone = _reference("text") if _reference("text") in item.get("anyOf", ()) else item
        return _either(schema, alone, _EMPTY)
    return _either(schema, _EMPTY) if OrEmptyList in metadata else schema


def _names(item: Schema, metadata: list[object]) -> Schema:
    schema: Schema = {"type": ["object", "null"] if OrEmptyDict in metadata else "object"}
    if any(getattr(entry, "min_length", 0) for entry in metadata):
        schema["minProperties"] = 1
    return schema | {"additionalProperties": item}


def _bounds(metadata: list[object]) -> Schema:
    schema: Schema = {}
    for entry in metadata:
        if isinstance(entry, SchemaHint):
            schema |= entry.keywords
        for name, keyword in _BOUNDS.items():
            if (bound := getattr(entry, name, None)) is not None:
                schema[keyword] = bound
    return schema


def _flattened(metadata: Iterable[object]) -> Iterator[object]:
    for entry in metadata:
        yield from entry.metadata if isinstance(entry, FieldInfo) else [entry]


def _either(*choices: Schema) -> Schema:
    flat = [each for choice in choices for each in choice.get("anyOf", [choice])]
    return {"anyOf": [each for place, each in enumerate(flat) if each not in flat[:place]]}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}

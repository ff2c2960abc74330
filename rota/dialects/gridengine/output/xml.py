"""Writes XML with Grid Engine's layout."""

import re
from collections.abc import Iterable, Iterator

# An element is a tag with its attributes, and a value or a list of children. None omits it.
Element = tuple[str, object]

SCHEMAS = "http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas"
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"})
_ILLEGAL = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def with_entities(value: object) -> str:
    """Leaves control characters in place, for a caller that prints them as escapes."""
    return str(value).translate(_ENTITIES)


def escape(value: object) -> str:
    text = with_entities(value)
    return text if text.isprintable() else re.sub(_ILLEGAL, "?", text)


def document(root: str, schema: str, children: Iterable[Element]) -> str:
    tag = f'{root}  xmlns:xsd="{SCHEMAS}/{schema}.xsd"' if schema else f"{root} "
    return "\n".join(["<?xml version='1.0'?>", *_lines([(tag, list(children))], "")])


def _lines(elements: Iterable[Element], indent: str) -> Iterator[str]:
    for tag, content in elements:
        if isinstance(content, list):
            yield f"{indent}<{tag}>"
            yield from _lines(content, indent + "  ")
            yield f"{indent}</{tag.split()[0]}>"
        elif content is not None:
            yield f"{indent}<{tag}>{escape(content)}</{tag.split()[0]}>"

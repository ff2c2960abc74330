"""Words each mistake in `rota.yaml` as one line, with its place, its keys and the problem."""

from collections.abc import Iterable, Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic_core import ErrorDetails

from rota.config.value_types import Section
from rota.config.yaml_document import Document, Path
from rota.model.errors import did_you_mean

# A check yields, for each mistake, the keys that lead to a value and what is wrong with it.
Mistakes = Iterator[tuple[Path, str]]


def describe_error(document: Document, root: type[Section], error: ErrorDetails) -> str:
    """Rewords an error of pydantic. `root` is the model that the document was checked against."""
    path: Path = error["loc"]
    match error["type"]:
        case "extra_forbidden":
            path, key = path[:-1], str(path[-1])
            problem = f'unknown key "{key}"{did_you_mean(key, _keys_at(root, path))}'
        case "value_error":
            problem = str(error["ctx"]["error"])
        case "model_type":
            problem = f"expected keys with values, such as {_keys_at(root, path)[0]}: ..."
        case "list_type":
            problem = "expected a list, such as [a, b]"
        case "string_type" if error["input"] is not None:
            problem = "expected a single value, and not a list or keys with values"
        case "dict_type":
            problem = "expected names with their settings, such as NAME: ..."
        case "float_parsing" | "finite_number":
            problem = f'"{error["input"]}" is not a number'
        case "int_parsing":
            problem = f'"{error["input"]}" is not a whole number'
        case "bool_parsing":
            problem = "expected true or false"
        case "greater_than_equal":
            problem = f"it must be at least {error['ctx']['ge']:,.0f}"
        case "less_than_equal":
            problem = f"it must be at most {error['ctx']['le']:,.0f}"
        case "too_short" | "string_too_short":
            problem = "it must not be empty"
        case _ if error["input"] is None or error["type"] == "missing":
            problem = "the value is missing"
        case _:
            problem = error["msg"].replace("Input should be", "expected")
    return with_place(document, path, problem, line_of=error["loc"])


def with_place(document: Document, path: Path, problem: str, line_of: Path | None = None) -> str:
    keys = ".".join(str(key) for key in path if key != "[key]")
    return ": ".join(filter(None, [document.place(line_of or path), keys, problem]))


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    return f'there is no {noun} "{name}"{did_you_mean(name, known)}'


def _keys_at(root: type[Section], path: Path) -> list[str]:
    section: Any = root
    for key in path:
        if get_origin(section) in (list, dict):
            section = get_args(section)[-1]
        else:
            section = section.model_fields[key].annotation
        while get_origin(section) in (UnionType, Union, Annotated):  # The section comes first.
            section = get_args(section)[0]
    return list(section.model_fields)

"""Generates the reference of the public names of `rota`, with their signatures and docstrings."""

import ast
import inspect
import textwrap

import rota
from tests.docs.references.markdown import document, fenced

INTRODUCTION = """\
This page lists everything that `import rota` provides. [Python and Ray](../python-and-ray.md) shows
how to use it. In the signatures, a `Path` is a string or an `os.PathLike`. A `Command` is a `Path`,
a list of arguments, or a function."""

_FIRST = ("connect", "Cluster", "Job", "Record", "Executor", "QueuedJob", "RotaError")
_FOR_THE_COMMANDS = {"start_if_personal"}


def public_names():
    """Yields the full name and the definition of each public function, class and method."""
    for name in dict.fromkeys([*_FIRST, *rota.__all__]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(getattr(rota, name)))).body
        yield f"rota.{name}", definition
        for member in definition.body if isinstance(definition, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef) and _is_public(member.name):
                yield f"{name}.{member.name}", member


def _is_public(name):
    return name == "__await__" or not (name.startswith("_") or name in _FOR_THE_COMMANDS)


def page():
    parts = []
    for name, definition in public_names():
        heading = f"## {name}" if name.startswith("rota.") else f"### `{name}`"
        show = _class if isinstance(definition, ast.ClassDef) else _function
        parts += [heading, fenced("python", show(definition)), ast.get_docstring(definition)]
    return document("The Python API", INTRODUCTION, *parts)


def _class(definition):
    bases = [name for name in map(ast.unparse, definition.bases) if not name.startswith("_")]
    fields = [ast.unparse(each) for each in definition.body if isinstance(each, ast.AnnAssign)]
    head = f"class {definition.name}" + (f"({', '.join(bases)})" if bases else "")
    return "\n    ".join([head + ":" * bool(fields), *fields])


def _function(definition):
    returned = ast.unparse(definition.returns)
    if "property" in map(ast.unparse, definition.decorator_list):
        return f"{definition.name}: {returned}"
    parameters = ast.unparse(definition.args).removeprefix("self").removeprefix(", ")
    return f"{definition.name}({parameters.replace('=', ' = ')}) -> {returned}"

"""The public names of `rota`, with their signatures as the source has them."""

import ast
import inspect
import textwrap

import rota
from tests.docs.references.markdown import document, fenced

INTRODUCTION = """\
These are the names of `import rota`. [Python](../python.md) tells how to use them. A `Path` is a
string or an `os.PathLike`, and a `Command` is one of those, a list of words or a function."""

_FIRST = ("connect", "Cluster", "Job", "Record", "Executor", "QueuedJob", "RotaError")
_FOR_THE_COMMANDS = {"start_if_personal", "send", "try_out", "poll"}


def public_names():
    """Each name in full, with its definition."""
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

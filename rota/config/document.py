"""YAML as plain text values with line numbers.

YAML's own typing would turn `1:30:00` into 5400 and `no` into False, and let a repeated key win
silently. Here every scalar stays text, for the schema to read.
"""

import yaml

from rota.model.errors import Invalid

Path = tuple[str | int, ...]
Value = str | list["Value"] | dict[str, "Value"] | None

_MOST_VALUES = 1_000_000
_DEEPEST = 64


class Document:
    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self._lines: dict[Path, int] = {}
        try:
            root = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
            if b"\xc2\xa0" in content:
                at = content[: content.index(b"\xc2\xa0")].count(b"\n") + 1
                hint += f"; line {at} has a no-break space, which YAML does not take for a space"
            raise Invalid(f"{name}:{line}: {error.problem}{hint}") from None
        except yaml.reader.ReaderError as error:
            line = content[: error.position].count(b"\n") + 1
            raise Invalid(f"{name}:{line}: this is not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise Invalid(f"{name}: nested more than {_DEEPEST} levels deep") from None
        self.value: Value = None if root is None else self._read(root, (), root.start_mark.line)

    def place(self, path: Path) -> str:
        """`file:line` of a value, or of the nearest one around it."""
        while path and path not in self._lines:
            path = path[:-1]
        return f"{self.name}:{self._lines.get(path, 0) + 1}"

    def _read(self, node: yaml.Node, path: Path, line: int) -> Value:
        self._lines[path] = line
        if len(path) > _DEEPEST:
            raise Invalid(f"{self.place(path)}: nested more than {_DEEPEST} levels deep")
        if len(self._lines) > _MOST_VALUES:
            raise Invalid(f"{self.place(path)}: aliases expand to over {_MOST_VALUES:,} values")

        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else str(node.value)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._read(item, (*path, at), item.start_mark.line) for at, item in items]

        mapping: dict[str, Value] = {}
        for key, item in node.value:
            place = f"{self.name}:{key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise Invalid(f"{place}: a key must be a plain word")
            if key.value in mapping:
                first = self._lines[(*path, key.value)] + 1
                raise Invalid(f'{place}: the key "{key.value}" is on line {first} already')
            mapping[key.value] = self._read(item, (*path, key.value), key.start_mark.line)
        return mapping

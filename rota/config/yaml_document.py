"""Parses YAML into text values, and remembers the line of each for error messages.

YAML's own typing would turn `1:30:00` into 5400 and `no` into False, and let a repeated key win
silently. Here every scalar stays text, and the model of the file decides on its type.
"""

import re

import yaml

from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.files import text_encoding

Path = tuple[str | int, ...]
Value = str | list["Value"] | dict[str, "Value"] | None

_NO_BREAK_SPACE = "a no-break space, which YAML does not take for a space"
_MERGE = "tag:yaml.org,2002:merge"


class Document:
    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self._lines: dict[Path, int] = {}
        root = compose(content, name)
        self.value: Value = None if root is None else self._read(root, (), root.start_mark.line)

    def place(self, path: Path) -> str:
        """Returns the `file:line` of a value, or of the nearest value that contains it."""
        while path and path not in self._lines:
            path = path[:-1]
        return f"{self.name}:{self._lines.get(path, 0) + 1}"

    def _read(self, node: yaml.Node, path: Path, line: int) -> Value:
        self._lines[path] = line
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else str(node.value)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._read(item, (*path, at), item.start_mark.line) for at, item in items]
        return {
            word: self._read(item, (*path, word), key.start_mark.line)
            for word, (key, item) in self._entries(node).items()
        }

    def _entries(self, node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own keys override those that `<<` merges in. Among those, the first wins."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            place = _place(self.name, key)
            if key.tag == _MERGE:
                for other in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(other, yaml.MappingNode):
                        problem = "<< can only merge keys with values, as in <<: *name"
                        raise Invalid(f"{place}: {problem}")
                    merged = self._entries(other) | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise Invalid(f"{place}: a key must be a plain word")
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise Invalid(f'{place}: the key "{key.value}" is on line {first} already')
            else:
                own[key.value] = key, item
        return merged | own


def load_typed(content: bytes, name: str) -> object:
    """Parses with YAML's own typing, for the files whose format is Ray's and not rota's."""
    if (root := compose(content, name)) is None:
        return None
    try:
        return yaml.SafeLoader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise Invalid(_problem(error, name)) from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:  # 2030-02-31, !!bool x
        raise Invalid(f"{name}: a value is not of its type: {error}") from None


def compose(content: bytes, name: str) -> yaml.Node | None:
    """Returns a tree of nodes that is small enough to walk, even with its aliases expanded."""
    size_limits.YAML_FILE.check(len(content), name)
    text = text_encoding.decode(content, name)
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
        if root is not None:
            _SizeCheck(name).measure(root)
    except yaml.MarkedYAMLError as error:
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "\xa0" in text:
            at = _line_at(text, text.index("\xa0"))
            hint += f"; line {at} has {_NO_BREAK_SPACE}"
        raise Invalid(_problem(error, name) + hint) from None
    except yaml.reader.ReaderError as error:
        place = f"{name}:{_line_at(text, error.position)}"
        character = ascii(text[error.position])
        raise Invalid(f"{place}: YAML does not allow the character {character}") from None
    except RecursionError:
        raise Invalid(size_limits.YAML_DEPTH.error_message(f"{name}: the nesting")) from None
    except Invalid:
        raise
    except (ValueError, OverflowError) as error:  # such as the escape \UFFFFFFFF
        raise Invalid(f"{name}: this is not YAML: {error}") from None
    return root


class _SizeCheck:
    """Checks the size of nodes with their aliases expanded. It visits each node only once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._known: dict[yaml.Node, tuple[int, int, int] | None] = {}  # None while it is visited

    def measure(self, node: yaml.Node) -> tuple[int, int, int]:
        """Returns the node's depth, its number of values, and its number of characters."""
        if isinstance(node, yaml.ScalarNode):
            if not node.value.isprintable():
                _check_characters(node, _place(self._name, node))
            return 0, 1, len(node.value)
        place = _place(self._name, node)
        if node in self._known:
            if (known := self._known[node]) is None:
                raise Invalid(f"{place}: an alias is used inside the value that it refers to")
            return known

        self._known[node] = None
        is_mapping = isinstance(node, yaml.MappingNode)
        parts = [part for pair in node.value for part in pair] if is_mapping else node.value
        levels, values, characters = zip((0, 1, 0), *map(self.measure, parts), strict=True)
        extent = self._known[node] = max(levels) + 1, sum(values), sum(characters)
        size_limits.YAML_DEPTH.check(extent[0], f"{place}: the nesting")
        size_limits.YAML_VALUES.check(extent[1], f"{place}: with its aliases written out, this")
        size_limits.YAML_TEXT.check(extent[2], f"{place}: with its aliases written out, this")
        return extent


def _check_characters(node: yaml.ScalarNode, place: str) -> None:
    if re.search("[\ud800-\udfff]", node.value):
        raise Invalid(f"{place}: a \\u escape is half of a character (a UTF-16 surrogate)")
    if node.style is None and re.match(r"([\w.-]+:|-)?\xa0", node.value):
        raise Invalid(f"{place}: this has {_NO_BREAK_SPACE}")


def _place(name: str, node: yaml.Node) -> str:
    return f"{name}:{node.start_mark.line + 1}"


def _problem(error: yaml.MarkedYAMLError, name: str) -> str:
    return f"{name}:{error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1

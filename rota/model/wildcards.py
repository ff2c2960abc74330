"""Matches wildcard expressions: shell patterns joined by `|`, `&`, `!` (not) and brackets."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from rota.model.errors import Invalid

_Tree = str | tuple[str, tuple["_Tree", ...]]
_TOKEN = re.compile(r"[|&!()]|(?:\[[^\]]*\]|[^|&!()])+")
_MAX_TOKENS = 200
_MAX_BRACKETS = 100  # Each [ that is never closed costs a pass over the rest.


def matches_pattern(pattern: str, text: str) -> bool:
    """Matches one shell pattern. A name that has square brackets also matches itself."""
    return pattern == text or fnmatchcase(text, pattern)


def evaluate_expression(expression: str, test: Callable[[str], bool]) -> bool:
    """Evaluates an expression. `test` says whether one of its patterns is true."""
    return _evaluate(_parse(expression), test)


def matches(expression: str, text: str) -> bool:
    return evaluate_expression(expression, lambda pattern: matches_pattern(pattern, text))


def patterns_in(expression: str) -> list[str]:
    """Raises `Invalid` if the expression is malformed."""
    _parse(expression)
    return [token for token in _tokens(expression) if token not in ("|", "&", "!", "(", ")")]


def evaluate_list(entries: Iterable[str], test: Callable[[str], bool]) -> bool:
    """Is true if any plain entry is, or there are only `!` entries, and no `!` entry excludes."""
    negative = [entry for entry in entries if entry.startswith("!")]
    positive = [entry for entry in entries if not entry.startswith("!")]
    if positive and not any(evaluate_expression(entry, test) for entry in positive):
        return False
    return bool(positive or negative) and all(evaluate_expression(each, test) for each in negative)


def list_matches(entries: Iterable[str], name: str) -> bool:
    return evaluate_list(entries, lambda pattern: matches_pattern(pattern, name))


def list_matches_host(
    entries: Iterable[str], host: str, groups: Mapping[str, Sequence[str]]
) -> bool:
    def test(pattern: str) -> bool:
        if pattern.startswith("@"):
            return list_matches_host(groups.get(pattern[1:], ()), host, groups)
        return fnmatchcase(host.lower(), pattern.lower())

    return evaluate_list(entries, test)


def _tokens(expression: str) -> list[str]:
    return [token.strip() for token in _TOKEN.findall(expression) if token.strip()]


@lru_cache(maxsize=65536)
def _parse(expression: str) -> _Tree:
    def fail(problem: str) -> Invalid:
        return Invalid(f'the expression "{expression:.200}" {problem}')

    if expression.count("[") > _MAX_BRACKETS:
        raise fail("has too many square brackets")
    tokens = _tokens(expression)[::-1]

    def joined(operator: str, part: Callable[[], _Tree]) -> _Tree:
        parts = [part()]
        while tokens and tokens[-1] == operator:
            tokens.pop()
            parts.append(part())
        return parts[0] if len(parts) == 1 else (operator, tuple(parts))

    def either() -> _Tree:
        return joined("|", lambda: joined("&", single))

    def single() -> _Tree:
        if not tokens or tokens[-1] in ("|", "&", ")"):
            raise fail("lacks a pattern")
        token = tokens.pop()
        if token == "!":
            return "!", (single(),)
        if token != "(":
            return token
        inner = either()
        if not tokens or tokens.pop() != ")":
            raise fail("lacks a closing bracket")
        return inner

    if len(tokens) > _MAX_TOKENS:
        raise fail("is too long")
    tree = either()
    if tokens:
        raise fail(f'has a stray "{tokens[-1]}"')
    return tree


def _evaluate(tree: _Tree, test: Callable[[str], bool]) -> bool:
    if isinstance(tree, str):
        return test(tree)
    operator, parts = tree
    results = (_evaluate(part, test) for part in parts)
    if operator == "!":
        return not any(results)
    return any(results) if operator == "|" else all(results)

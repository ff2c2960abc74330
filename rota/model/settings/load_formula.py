"""Compiles the load formula, which is arithmetic over named values, without using `eval`."""

import ast
import operator
from collections.abc import Callable

from rota.model.errors import Invalid

Lookup = Callable[[str], float]
_Term = Callable[[Lookup], float]

_MAX_LENGTH = 500
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_FUNCTIONS = {"min": min, "max": max}


class Formula:
    def __init__(self, text: str) -> None:
        self.names: set[str] = set()
        if len(text) > _MAX_LENGTH:
            raise Invalid(f"a formula has at most {_MAX_LENGTH} characters")
        try:
            self.value = self._compile(ast.parse(text.strip(), mode="eval").body)
        except Invalid:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError):
            raise Invalid(f'"{text}" is not a formula, such as np_load_avg + cpu / 100') from None

    def _compile(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(int(given) | float(given)):
                number = float(given)
                return lambda _: number
            case ast.Name(name):
                self.names.add(name)
                return lambda lookup: lookup(name)
            case ast.UnaryOp(ast.USub(), operand):
                inner = self._compile(operand)
                return lambda lookup: -inner(lookup)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                apply, first, second = _OPERATORS[type(sign)], *map(self._compile, (left, right))
                return lambda lookup: apply(first(lookup), second(lookup))
            case ast.Call(ast.Name(name), [_, *_] as arguments, []) if name in _FUNCTIONS:
                terms = [self._compile(each) for each in arguments]
                return lambda lookup: _FUNCTIONS[name](term(lookup) for term in terms)
        raise Invalid(
            f'"{ast.unparse(node)}" has no place in a formula, '
            "which has names, numbers, + - * /, min and max"
        )

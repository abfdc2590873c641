"""Concrete sizes for symbolic shapes. They feed costs and test inputs, never proofs."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from egraph.errors import InputError, did_you_mean
from egraph.ir.graph import Dim, Graph, Shape, walk

DEFAULT_BATCH = 1
DEFAULT_SIZE = 128

_NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")
_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": max,
    "min": min,
    "floor": math.floor,
    "ceiling": math.ceil,
    "mod": operator.mod,
}


class Sizes:
    """Gives each dimension a size: the user's, or else 1 for a batch and `default` for the rest."""

    def __init__(
        self,
        graphs: Iterable[Graph],
        given: Mapping[str, int] | None = None,
        default: int = DEFAULT_SIZE,
    ) -> None:
        self._default = default
        self._sizes: dict[Dim, int] = {}
        #: The names that took a default, with that default. `?` stands for every unnamed size.
        self.guessed: dict[str, int] = {}
        self._guessed_dims: set[Dim] = set()
        known = _dimension_names(graphs) if given else set()
        for name, size in (given or {}).items():
            if name not in known:
                raise InputError(
                    f"--dim {name!r} names no dimension of the model.{did_you_mean(name, known)}"
                )
            if size < 0:
                raise InputError(f"--dim {name!r}: a size cannot be negative.")
            self._sizes[name] = size

    def of(self, shape: Shape | None) -> tuple[int, ...]:
        """A shape of unknown rank counts as a matrix of unknown sizes."""
        dims = (None, None) if shape is None else shape
        return tuple([dim if isinstance(dim, int) else self._size(dim) for dim in dims])

    def is_guess(self, shape: Shape | None) -> bool:
        self.of(shape)
        return shape is None or not self._guessed_dims.isdisjoint(shape)

    def _size(self, dim: str | None) -> int:
        if dim not in self._sizes:
            self._sizes[dim] = self._guess("?", dim) if dim is None else self._named_size(dim)
        return self._sizes[dim]

    def _named_size(self, dim: str) -> int:
        if dim.isidentifier():
            return self._guess(dim, dim)
        try:
            size = max(int(self._evaluate(ast.parse(dim, mode="eval").body)), 0)
        except (SyntaxError, LookupError, ArithmeticError, TypeError, ValueError, RecursionError):
            return self._guess(dim, dim)
        if not self._guessed_dims.isdisjoint(_NAME.findall(dim)):
            self._guessed_dims.add(dim)
        return size

    def _guess(self, name: str, dim: Dim) -> int:
        self._guessed_dims.add(dim)
        is_batch = "batch" in name.lower() or name == "N"
        self.guessed[name] = DEFAULT_BATCH if is_batch else self._default
        return self.guessed[name]

    def _evaluate(self, expression: ast.expr) -> float:
        match expression:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return self._size(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](self._evaluate(left), self._evaluate(right))
            case ast.Call(ast.Name(name), arguments):
                return float(_FUNCTIONS[name.lower()](*map(self._evaluate, arguments)))
        raise ValueError(expression)


def _dimension_names(graphs: Iterable[Graph]) -> set[str]:
    dims = {
        dim
        for graph in walk(graphs)
        for value in (*graph.inputs, *(result for node in graph.nodes for result in node.results))
        if value
        for dim in value.shape or ()
        if isinstance(dim, str)
    }
    return dims.union(*map(_NAME.findall, dims))

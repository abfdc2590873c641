"""Concrete sizes for symbolic shapes. They feed costs and test inputs, never proofs."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from egraph.errors import InputError, did_you_mean
from egraph.ir.graph import Dim, Graph, Shape, walk

DEFAULT_BATCH = 1
DEFAULT_CHANNELS = 3
DEFAULT_SIZE = 128
#: A guess grows no further. What is still empty then is taken to be so at every size.
LARGEST_GUESS = 4096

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
    """Gives each dimension a size: the user's, or else a guess.

    A guess is `batch` for a batch, 3 for channels and `default` for the rest. It is doubled while
    it leaves a tensor empty, as a size of `n // 320` would be.
    """

    def __init__(
        self,
        graphs: Iterable[Graph],
        given: Mapping[str, int] | None = None,
        default: int = DEFAULT_SIZE,
        batch: int = DEFAULT_BATCH,
    ) -> None:
        self._default, self._batch = default, batch
        self._grown: dict[str, int] = {}
        self._sizes: dict[Dim, int] = {}
        #: The names that took a default, with that default. `?` stands for every unnamed size.
        self.guessed: dict[str, int] = {}
        self._guessed_dims: set[Dim] = set()
        dims = _symbolic_dims(graphs)
        known = dims.union(*map(_NAME.findall, dims))
        for name, size in (given or {}).items():
            if name not in known:
                raise InputError(
                    f"--dim {name!r} names no dimension of the model.{did_you_mean(name, known)}"
                )
            if size < 0:
                raise InputError(f"--dim {name!r}: a size cannot be negative.")
            self._sizes[name] = size
        self._grow([dim for dim in dims - self._sizes.keys() if not dim.isidentifier()])

    def of(self, shape: Shape | None) -> tuple[int, ...]:
        """A shape of unknown rank counts as a matrix of unknown sizes."""
        dims = (None, None) if shape is None else shape
        return tuple([dim if isinstance(dim, int) else self._size(dim) for dim in dims])

    def is_guess(self, shape: Shape | None) -> bool:
        self.of(shape)
        return shape is None or not self._guessed_dims.isdisjoint(shape)

    def _grow(self, expressions: list[str]) -> None:
        """Adopts a larger guess only if it fills a tensor and empties none."""
        empty = self._empty(expressions, {})
        # The shortest come first, so that a product is filled by its factors.
        for dim in sorted(empty, key=lambda dim: (len(dim), dim)):
            for grown in self._larger_guesses(dim) if dim in empty else ():
                if self._empty([dim], grown) or (left := self._empty(expressions, grown)) - empty:
                    continue
                self._grown, empty = grown, left
                break

    def _larger_guesses(self, dim: str) -> Iterator[dict[str, int]]:
        """Each guessed name in `dim` grows alone, as `total - past` needs, and then all do."""
        names = [name for name in dict.fromkeys(_NAME.findall(dim)) if name not in self._sizes]
        for group in (*([name] for name in names), names):
            sizes = {name: self._guess_for(name) for name in group}
            while sizes and max(sizes.values()) * 2 <= LARGEST_GUESS:
                sizes = {name: size * 2 for name, size in sizes.items()}
                yield self._grown | sizes

    def _empty(self, expressions: list[str], grown: Mapping[str, int]) -> set[str]:
        def size_of(name: str) -> int:
            return self._sizes.get(name, grown.get(name) or self._guess_for(name))

        return {dim for dim in expressions if _value(dim, size_of) == 0}

    def _size(self, dim: str | None) -> int:
        if dim not in self._sizes:
            self._sizes[dim] = self._guess("?", dim) if dim is None else self._named_size(dim)
        return self._sizes[dim]

    def _named_size(self, dim: str) -> int:
        size = None if dim.isidentifier() else _value(dim, self._size)
        if size is None:
            return self._guess(dim, dim)
        if not self._guessed_dims.isdisjoint(_NAME.findall(dim)):
            self._guessed_dims.add(dim)
        return size

    def _guess(self, name: str, dim: Dim) -> int:
        self._guessed_dims.add(dim)
        self.guessed[name] = self._guess_for(name)
        return self.guessed[name]

    def _guess_for(self, name: str) -> int:
        if name in self._grown:
            return self._grown[name]
        if "batch" in name.lower() or name == "N":
            return self._batch
        return DEFAULT_CHANNELS if "channel" in name.lower() else self._default


def _value(dim: str, size_of: Callable[[str], int]) -> int | None:
    """None if `dim` is no expression, or is undefined or absurd on these sizes."""
    try:
        size = max(int(_evaluate(ast.parse(dim, mode="eval").body, size_of)), 0)
    except (SyntaxError, LookupError, ArithmeticError, TypeError, ValueError, RecursionError):
        return None
    # Symbolic inference can give the size of a tiled axis as `n**n`.
    return size if size < 2**63 else None


def _evaluate(expression: ast.expr, size_of: Callable[[str], int]) -> float:
    match expression:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return size_of(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, size_of)
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_evaluate(left, size_of), _evaluate(right, size_of))
        case ast.Call(ast.Name(name), arguments):
            return float(_FUNCTIONS[name.lower()](*(_evaluate(x, size_of) for x in arguments)))
    raise ValueError(expression)


def _symbolic_dims(graphs: Iterable[Graph]) -> set[str]:
    return {
        dim
        for graph in walk(graphs)
        for value in (*graph.inputs, *(result for node in graph.nodes for result in node.results))
        if value
        for dim in value.shape or ()
        if isinstance(dim, str)
    }

"""Concrete sizes for symbolic shapes. They feed costs and test inputs, never proofs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from egraph.errors import InputError, did_you_mean
from egraph.ir.graph import Dim, Graph, Shape, Value, walk
from egraph.ir.size_expressions import ANY_SIZE, UNNAMED, Bounds, names_in, unmarked, value_of

DEFAULT_BATCH = 1
DEFAULT_CHANNELS = 3
DEFAULT_SIZE = 128
#: A guess grows no further. What is still empty then is taken to be so at every size.
LARGEST_GUESS = 4096


def axis_name(value: Value, axis: int) -> str:
    """What an axis of an input can be called, whether or not the model names it."""
    return f"{value.name}.{axis}"


def input_dims(inputs: Iterable[Value]) -> dict[str, str]:
    """Each word for an open size of these inputs, with the name that it has in shapes."""
    axes = {
        axis_name(value, axis): dim
        for value in inputs
        for axis, dim in enumerate(value.shape or ())
        if isinstance(dim, str)
    }
    return axes | {name: name for dim in axes.values() for name in (dim, *names_in(dim))}


def matching_dims(pattern: str, dims: Mapping[str, str]) -> list[str]:
    # A name may hold brackets or stars, so an exact match comes first.
    words = [pattern] if pattern in dims else [word for word in dims if fnmatchcase(word, pattern)]
    return list(dict.fromkeys(dims[word] for word in words))


class Sizes:
    """Gives each dimension a size: the user's, or else a guess, and always inside its `bounds`.

    A guess is `batch` for a batch, 3 for channels and `default` for the rest. It is doubled while
    it leaves a tensor empty, as a size of `n // 320` would be.
    """

    def __init__(
        self,
        graphs: Sequence[Graph],
        given: Mapping[str, int] | None = None,
        default: int = DEFAULT_SIZE,
        batch: int = DEFAULT_BATCH,
        bounds: Mapping[str, Bounds] | None = None,
    ) -> None:
        self._default, self._batch, self._bounds = default, batch, bounds or {}
        self._grown: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        #: The names that took a default, with that default.
        self.guessed: dict[str, int] = {}
        self._guessed_dims: set[Dim] = set()
        dims = _symbolic_dims(graphs)
        names = {unmarked(name) for dim in dims for name in (dim, *names_in(dim))}
        words = input_dims(value for graph in graphs for value in graph.inputs)
        known = words | {name: name for name in (*sorted(names), UNNAMED)}
        for pattern, size in (given or {}).items():
            found = [known[pattern]] if pattern in known else matching_dims(pattern, words)
            if not found:
                hint = did_you_mean(pattern, known)
                raise InputError(f"--dim {pattern!r} names no dimension of the model.{hint}")
            if size < 0:
                raise InputError(f"--dim {pattern!r}: a size cannot be negative.")
            self._sizes |= dict.fromkeys(found, size)
        for name in self._bounds:
            if name in self._sizes or self._sizes.keys() >= {*names_in(name)}:
                chosen = self._sizes.get(name, value_of(name, self._size))
                require_within("--dim", name, chosen, self._bounds)
        self._grow([dim for dim in dims - self._sizes.keys() if not dim.isidentifier()])

    def of(self, shape: Shape | None) -> tuple[int, ...]:
        """A shape of unknown rank counts as a matrix of unknown sizes."""
        dims = (None, None) if shape is None else shape
        return tuple([dim if isinstance(dim, int) else self._size(dim) for dim in dims])

    def is_guess(self, shape: Shape | None) -> bool:
        self.of(shape)
        dims = [UNNAMED if dim is None else dim for dim in shape or ()]
        return shape is None or not self._guessed_dims.isdisjoint(dims)

    def clamped(self, dim: Dim, size: int) -> int:
        """The nearest size that `dim` can have."""
        low, high = self._bounds.get(str(dim), ANY_SIZE)
        return min(max(size, low), high)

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
        names = [name for name in map(unmarked, names_in(dim)) if name not in self._sizes]
        for group in (*([name] for name in names), names):
            sizes = {name: max(self._guess_for(name), 1) for name in group}
            while sizes and max(sizes.values()) * 2 <= LARGEST_GUESS:
                sizes = {name: size * 2 for name, size in sizes.items()}
                yield self._grown | {name: self.clamped(name, n) for name, n in sizes.items()}

    def _empty(self, expressions: list[str], grown: Mapping[str, int]) -> set[str]:
        def size_of(name: str) -> int:
            name = unmarked(name)
            return self._sizes.get(name, grown.get(name) or self._guess_for(name))

        return {dim for dim in expressions if value_of(dim, size_of) == 0}

    def _size(self, dim: str | None) -> int:
        dim = dim or UNNAMED
        if dim not in self._sizes:
            plain = unmarked(dim)
            size = value_of(dim, self._size) if plain == dim else self._size(plain)
            if size is None:
                size = self.guessed[dim] = self._guess_for(dim)
            if dim in self.guessed or not self._guessed_dims.isdisjoint([plain, *names_in(dim)]):
                self._guessed_dims.add(dim)
            self._sizes[dim] = self.clamped(dim, size)
        return self._sizes[dim]

    def _guess_for(self, name: str) -> int:
        # The name of an input says nothing of its axes.
        word = "" if name.rpartition(".")[2].isdecimal() else name.lower()
        size = DEFAULT_CHANNELS if "channel" in word else self._default
        size = self._batch if "batch" in word or name == "N" else size
        return self._grown.get(name) or self.clamped(name, size)


def require_within(option: str, name: str, size: int | None, bounds: Mapping[str, Bounds]) -> None:
    low, high = bounds.get(name, ANY_SIZE)
    if size is not None and not low <= size <= high:
        raise InputError(
            f"{option} makes the size {name!r} {size}, but --range promises {low}:{high}. "
            "Change one of the two."
        )


def _symbolic_dims(graphs: Iterable[Graph]) -> set[str]:
    return {
        unmarked(dim)
        for graph in walk(graphs)
        for value in (*graph.inputs, *(result for node in graph.nodes for result in node.results))
        if value
        for dim in value.likely_shape or ()
        if isinstance(dim, str)
    }

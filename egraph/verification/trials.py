"""The sets of inputs that both models run on."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from egraph.errors import InputError
from egraph.ir import DType, Graph, Value
from egraph.ir.dtypes import ONNX_CAST
from egraph.ir.graph import Array
from egraph.ir.sizes import Sizes
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.float_formats import Special
from egraph.numerics.samples import edge_members
from egraph.numerics.values import ValueSet
from egraph.verification import conventions
from egraph.verification.limits import find_limits

Shape = tuple[int, ...]
Distribution = Callable[[Generator, Shape, ValueSet], Array]

GIVEN = "the given inputs"
MOST_ELEMENTS = 2**31

#: Each kind of trial is repeated until it has run about this many small nodes.
_WORK_BUDGET = 600
_ELEMENTS_PER_NODE = 4096
_MOST_RANDOM_REPEATS = 4
_MOST_NANS = 32
#: One element out of an integer's range leaves a whole trial undefined, so some keep well inside.
_EDGE_BOUNDS = {"edge values": None, "finite edge values": 1e308, "edge values to 2^30": 2**30}
_EDGE_BOUNDS |= {"edge values to 2^14": 2**14, "edge values to 100": 100}


@dataclass(frozen=True, slots=True)
class Trial:
    name: str
    #: In the first model's dtypes. An input that is left out takes each model's own default.
    arrays: Mapping[Value, Array]


class Trials:
    """Makes inputs for `graph` that are in `domains`, and valid as far as its ops tell."""

    def __init__(
        self,
        graph: Graph,
        domains: Mapping[Value, ValueSet],
        given: Mapping[Value, Array],
        sizes: Sizes,
        seed: int,
        optional: Collection[Value] = (),
    ) -> None:
        self._given = dict(given)
        self._seed = seed
        self.shapes = _shapes(graph.inputs, given, sizes)
        #: The sizes that were guessed for the inputs.
        self.guessed = dict(sizes.guessed)
        limits = find_limits(graph, sizes)
        self._limited = limits.keys()
        domains = {value: _limited(domain, limits.get(value)) for value, domain in domains.items()}
        self._domains = {value: domains[value] for value in domains if value not in optional}
        self._optional = {value: domains[value] for value in domains if value in optional}
        results = [value for node in graph.nodes for value in node.results if value]
        elements = sum(math.prod(sizes.of(value.shape)) for value in (*graph.inputs, *results))
        self._repeats = max(_WORK_BUDGET // (len(results) + elements // _ELEMENTS_PER_NODE + 1), 1)

    def __call__(self, *, edge_values: bool) -> Iterator[Trial]:
        for value, shape in self.shapes.items():
            if math.prod(shape) > MOST_ELEMENTS:
                raise InputError(
                    f"input {value.name!r} would have shape {list(shape)}, which is over the limit "
                    f"of {MOST_ELEMENTS} elements. Give smaller sizes with --dim."
                )
        generator = np.random.default_rng(self._seed)
        if self._given:
            yield Trial(GIVEN, self._random(generator, _ordinary) | self._given)
        draws = _DRAWS | (_EXTREME_DRAWS if edge_values else {})
        for _ in range(min(self._repeats, _MOST_RANDOM_REPEATS) if self._domains else 1):
            for name, draw in draws.items():
                yield Trial(name, self._given | self._random(generator, draw))
        yield from self._overriding_trials(generator)
        if edge_values:
            yield from self._edge_trials(generator)
            yield from self._nan_trials(generator)

    def _random(self, generator: Generator, draw: Distribution) -> dict[Value, Array]:
        arrays = {}
        for value, domain in self._domains.items():
            numbers = conventions.conventional(value, self.shapes, padded=draw is _positive)
            if numbers is None:
                numbers = draw(generator, self.shapes[value], domain)
            arrays[value] = _fitted(numbers, value.dtype, domain)
        return arrays

    def _overriding_trials(self, generator: Generator) -> Iterator[Trial]:
        """An integer default is often a shape, and the model may run on no other."""
        floats = [value for value in self._optional if value.dtype.is_float]
        for values in filter(None, (floats, self._optional)):
            arrays = self._random(generator, _ordinary)
            for value in values:
                domain = self._optional[value]
                numbers = _positive(generator, self.shapes[value], domain)
                arrays[value] = _fitted(numbers, value.dtype, domain)
            yield Trial("values in the place of defaults", self._given | arrays)

    def _edge_trials(self, generator: Generator) -> Iterator[Trial]:
        previous: dict[Value, Array] = {}
        for name, bound in _EDGE_BOUNDS.items():
            edges = {
                value: _edges(value.dtype, domain, bound)
                for value, domain in self._domains.items()
                # A mask that sets a length must stay a mask.
                if value not in self._limited
                or conventions.conventional(value, self.shapes, padded=False) is None
            }
            if all(len(edges[value]) == len(previous.get(value, ())) for value in edges):
                continue
            previous = edges
            counts = {value: math.prod(self.shapes[value]) for value in edges}
            needed = max(math.ceil(len(edges[value]) / max(counts[value], 1)) for value in edges)
            orders = {value: generator.permutation(len(edges[value])) for value in edges}
            for turn in range(min(needed, self._repeats)):
                arrays = self._random(generator, _ordinary)
                for value, count in counts.items():
                    places = turn * count + generator.permutation(count)
                    chosen = edges[value][orders[value].take(places, mode="wrap")]
                    arrays[value] = chosen.reshape(self.shapes[value])
                yield Trial(name, self._given | arrays)

    def _nan_trials(self, generator: Generator) -> Iterator[Trial]:
        """What a kernel makes of a NaN can depend on its place, and on the numbers beside it."""
        places = [
            (value, place)
            for value, domain in self._domains.items()
            if domain.specials & Special.NAN and (count := math.prod(self.shapes[value]))
            for place in generator.choice(count, min(count, _MOST_NANS), replace=False)
        ]
        order = generator.permutation(len(places))
        for turn in range(min(self._repeats, _MOST_NANS) if places else 0):
            value, place = places[order[turn % len(places)]]
            arrays = self._random(generator, _ordinary)
            arrays[value].flat[place] = np.nan
            yield Trial("one NaN among random values", self._given | arrays)


def _shapes(
    inputs: Sequence[Value], given: Mapping[Value, Array], sizes: Sizes
) -> dict[Value, Shape]:
    shapes = {v: given[v].shape if v in given else sizes.of(v.shape) for v in inputs}
    for value, shape in conventions.mask_shapes(shapes).items():
        last = value.shape[-1] if value.shape else None
        if value not in given and sizes.is_guess((last,)):
            shapes[value] = (*shape[:-1], sizes.clamped(last, shape[-1]))
    return shapes


def _limited(domain: ValueSet, limit: int | None) -> ValueSet:
    narrowed = domain if limit is None else domain.within(0, limit)
    return narrowed if narrowed.has_finite else domain


def _edges(dtype: DType, domain: ValueSet, bound: float | None) -> Array:
    narrowed = domain if bound is None else domain.within(-bound, bound)
    return np.array(edge_members(narrowed if narrowed.has_finite else domain), numpy_dtype(dtype))


def _fitted(numbers: Array, dtype: DType, domain: ValueSet) -> Array:
    """The nearest members of `domain`'s range, in `dtype`."""
    if dtype.is_float:
        clipped = np.clip(numbers, float(domain.low), float(domain.high))
        return convert(np.asarray(clipped), DType.F64, dtype, ONNX_CAST)
    # The bounds of a 64-bit integer are no floats, so they are put in after.
    below, above = numbers <= domain.low, numbers >= domain.high
    integers = np.where(below | above, 0, np.rint(numbers))
    held = numpy_dtype(dtype)
    low, high = np.array([domain.low, domain.high], held)
    return np.where(below, low, np.where(above, high, integers.astype(held)))


def _ordinary(generator: Generator, shape: Shape, domain: ValueSet) -> Array:
    is_integral = domain.quantum >= 0
    # Unlike a float dtype's own range, a table's rows or the user's range are all worth a visit.
    if domain.high - domain.low < 2**24 and not domain.specials & Special.NAN:
        return np.asarray(generator.uniform(domain.low, domain.high, shape))
    centre = min(max(domain.low, 0), domain.high)
    return np.asarray(generator.normal(centre, 30 if is_integral else 1, shape))


def _positive(generator: Generator, shape: Shape, domain: ValueSet) -> Array:
    return np.asarray(generator.uniform(1, 8, shape) / (1 if domain.quantum >= 0 else 8))


def _scattered(generator: Generator, shape: Shape, domain: ValueSet) -> Array:
    top = min(math.log2(domain.magnitude or 1), 30)
    exponents = generator.uniform(min(max(domain.quantum, -30), top), top, shape)
    return np.asarray(generator.choice([-1 if domain.low < 0 else 1, 1], shape) * 2.0**exponents)


def _large(generator: Generator, shape: Shape, domain: ValueSet) -> Array:
    """Any two of these overflow when they are added."""
    return np.asarray(generator.uniform(0.5, 1, shape) * float(domain.high))


_DRAWS: dict[str, Distribution] = {
    "random values": _ordinary,
    "positive values": _positive,
    "values from 0 to 1": lambda generator, shape, _: np.asarray(generator.random(shape)),
}
_EXTREME_DRAWS: dict[str, Distribution] = {
    "values of every magnitude": _scattered,
    "large values": _large,
}

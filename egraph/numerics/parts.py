"""Sets for the parts of a tensor, where one set for all of it would lose a bound.

Each class follows a graph in order, and gives a node's first result a set if it has a better one.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from egraph.ir import DType, Node, Trait, Value
from egraph.ir.graph import Array
from egraph.numerics.extents import extents_of
from egraph.numerics.kernels import layout
from egraph.numerics.values import ValueSet

Sets = MutableMapping[Value, ValueSet]
Infer = Callable[[Node, Mapping[Value, ValueSet]], Sequence[ValueSet | None]]

_MOST_ELEMENTS = 64
_SIGNS = ((-math.inf, -1), (0, 0), (1, math.inf))


class SizeVectors:
    """A set for each element of what a shape gives, so that an open batch spoils no other size."""

    def __init__(self, sets: Sets, infer: Infer) -> None:
        self._sets, self._infer = sets, infer
        #: Equal arrays are one object, so that repeated layers are followed once.
        self._elements: dict[Value | None, Array] = {}
        self._arrays: dict[Hashable, Array] = {}
        self._followed: dict[Hashable, tuple[Array, ValueSet] | None] = {}

    def follow(self, node: Node) -> ValueSet | None:
        result, known = node.result, self._elements
        is_shape = node.op.kind.name == "shape"
        if (not is_shape and known.keys().isdisjoint(node.operands)) or not _is_few(result):
            return None
        operands = [
            v and (v.dtype, v.shape, v.load, id(known.get(v)), id(self._sets.get(v)))
            for v in node.operands
        ]
        key = node.op, repr(node.attributes), result.dtype, result.shape, *operands
        if key not in self._followed:
            self._followed[key] = self._found(node)
        if (found := self._followed[key]) is None:
            return None
        known[result] = found[0]
        return found[1]

    def _found(self, node: Node) -> tuple[Array, ValueSet] | None:
        kind, elements = node.op.kind, None
        if kind.name == "shape":
            elements = self._sizes(node)
        elif Trait.ELEMENTWISE in kind.traits:
            elements = self._each(node)
        elif kind.name in layout.KERNELS and not node.attributes.get("variant"):
            elements = self._moved(node)
        if elements is None or not elements.size or elements.shape != node.result.shape:
            return None
        shared = self._arrays.setdefault((elements.shape, *elements.flat), elements)
        return shared, reduce(or_, elements.flat)

    def _of(self, value: Value) -> Array:
        if value in self._elements:
            return self._elements[value]
        if value.load and self._sets[value] != ValueSet.of(value.dtype):
            return np.vectorize(lambda n: ValueSet.of_numbers([n]), "O")(value.load())  # type: ignore[no-any-return]
        return np.full(value.static_shape or (), self._sets[value], object)

    def _sizes(self, node: Node) -> Array | None:
        extents = extents_of(node.operands[0], self._sets)
        if extents is None or (node.attributes.get("variant") and "axes" not in node.attributes):
            return None
        chosen = [extents[axis] for axis in node.attributes.get("axes", range(len(extents)))]
        fits = all(values.fits(node.result.dtype) for values in chosen)
        return np.array(chosen, object) if fits else None

    def _each(self, node: Node) -> Array | None:
        def element(*sets: ValueSet) -> ValueSet | None:
            return self._infer(node, dict(zip(node.reads(), sets, strict=True)))[0]

        if not all(map(_is_few, node.reads())):
            return None
        return np.asarray(np.vectorize(element, "O")(*map(self._of, node.reads())), object)

    def _moved(self, node: Node) -> Array | None:
        data = [node.operands[at] for at in node.data_positions()]
        if self._elements.keys().isdisjoint(data) or not all(map(_is_few, node.reads())):
            return None
        if node.op.kind.name == "reshape":
            node = replace(node, attributes={"shape": node.result.shape})
        # A pad brings numbers of its own, and only constant indices say what they pick.
        if node.op.kind.name == "pad" or not all(v in data or v.load for v in node.reads()):
            return None
        arrays = [
            self._of(v) if v and v in data else v.load() if v and v.load else None
            for v in node.operands
        ]
        with suppress(IndexError, ValueError):  # Such a node fails when it runs.
            results = layout.run(node, arrays)
            return None if results is None else np.asarray(results[0], object)
        return None


def _is_few(value: Value) -> bool:
    shape, dtype = value.static_shape, value.dtype
    is_integral = dtype.is_integer or dtype is DType.BOOL
    return is_integral and shape is not None and 0 < math.prod(shape) <= _MOST_ELEMENTS


class SignCases:
    """A set for each sign of a bounded integer, in the elementwise ops that follow from it.

    Relative positions are bucketed as `log(where(abs(d) < 8, 7, abs(d)))`. One set for `d` does
    not show that the logarithm never meets 0.
    """

    def __init__(self, sets: Sets, infer: Infer) -> None:
        self._sets, self._infer = sets, infer
        #: For each value: the integer that it follows from, and a set for each sign of that.
        self._cases: dict[Value, tuple[Value, list[ValueSet]]] = {}

    def follow(self, node: Node) -> ValueSet | None:
        known = {value: cases for value in node.operands if value and (cases := self._of(value))}
        if not known or Trait.ELEMENTWISE not in node.op.kind.traits:
            return None
        root = next(iter(known.values()))[0]
        results = []
        for case in range(len(_SIGNS)):
            given = {value: sets[case] for value, (of, sets) in known.items() if of is root}
            if (values := self._infer(node, ChainMap(given, self._sets))[0]) is None:
                return None
            results.append(values)
        if len(set(results)) > 1:
            self._cases[node.result] = root, results
        return reduce(or_, results)

    def _of(self, value: Value) -> tuple[Value, list[ValueSet]] | None:
        if value in self._cases or value.load or not value.dtype.is_integer:
            return self._cases.get(value)
        values = self._sets[value]
        if not (values.low < 0 < values.high and ValueSet.of(value.dtype).low < values.low):
            return None
        return value, [values.within(*sign) for sign in _SIGNS]

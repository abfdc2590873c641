"""Sparing array work that was done a moment ago, or that was done on constants alone.

A model and its optimized form mostly call the same functions on the same bits, however their graphs
differ. A call is known by the contents of its arrays, so nothing is assumed about either graph.
"""

from __future__ import annotations

import weakref
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_128_digest

from egraph.ir import Value
from egraph.ir.graph import Array

T = TypeVar("T")
#: An address and a length.
Place = tuple[int, int]

#: On fewer bytes, a call takes about as long as looking it up.
_LEAST_BYTES = 1 << 15
_GENERATION_BYTES, _GENERATIONS = 1 << 24, 4
#: Two ONNX files of the largest size have as many.
_CONSTANT_BYTES = 4 << 30

_active: ContextVar[Memo] = ContextVar("memo")


def remembered(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which must be pure. Nothing may write to its arrays afterwards."""
    memo = _active.get(None)
    if memo is None or _bytes(arguments) < _LEAST_BYTES or not all(map(_has_key, arguments)):
        return function(*arguments)
    result: T = memo.call(function, arguments)
    return result


def loaded(constant: Value) -> Array:
    assert constant.load
    memo = _active.get(None)
    return memo.load(constant) if memo and constant.dtype.is_numeric else constant.load()


class Memo:
    """Holds the latest results, and for good the constants and what is made of them alone."""

    def __init__(self) -> None:
        #: Goes up whenever enough new results have come to push out the oldest.
        self.generation = 0
        self._recent: ChainMap[Hashable, Any] = ChainMap()
        self._constants: dict[Hashable, Any] = {}
        self._constant_places: set[Place] = set()
        #: Each is good for as long as the array that owns the place lives.
        self._digests: dict[Place, tuple[weakref.ref[Array], bytes]] = {}
        self._new_bytes = self._constant_bytes = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within the block, `remembered` and `loaded` use this memo."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def load(self, constant: Value) -> Array:
        """Two models' equal weights are held once."""
        array: Array | None = self._constants.get(constant)
        if array is None:
            assert constant.load
            array = np.asarray(constant.load())
            key, _ = self._key(array)
            if key in self._constants or self._keep(key, array):
                array = self._constants[constant] = self._constants[key]
        assert array is not None
        return array

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        keys, are_constant = zip(*map(self._key, arguments), strict=True)
        key = function, keys
        if (result := self._constants.get(key, self._recent.get(key))) is not None:
            return result
        result = function(*arguments)
        if not (all(are_constant) and self._keep(key, result)):
            self._recent[key] = result
            self._new_bytes += _bytes(result)
        if self._new_bytes >= _GENERATION_BYTES:
            self._recent = ChainMap({}, *self._recent.maps[: _GENERATIONS - 1])
            self._new_bytes = 0
            self.generation += 1
        return result

    def _keep(self, key: Hashable, result: Any) -> bool:
        if self._constant_bytes + _bytes(result) > _CONSTANT_BYTES:
            return False
        self._constants[key] = result
        self._constant_bytes += _bytes(result)
        self._constant_places.update(map(_place, _arrays(result)))
        return True

    def _key(self, argument: Any) -> tuple[Hashable, bool]:
        """What stands for it in a call, and whether it is a constant."""
        if not isinstance(argument, np.ndarray):
            return argument, True
        order: Any = range(argument.ndim)
        if not argument.flags.c_contiguous:
            # Read in the order of memory, a transposed weight needs no copy.
            order = tuple(np.argsort(np.negative(argument.strides), kind="stable").tolist())
        content = argument.transpose(order).ravel()
        place = _place(content)
        if place not in self._digests or self._digests[place][0]() is None:
            owner = content.base if isinstance(content.base, np.ndarray) else content
            self._digests[place] = weakref.ref(owner), xxh3_128_digest(content.view(np.uint8).data)
        key = argument.dtype, argument.shape, order, self._digests[place][1]
        return key, place in self._constant_places


def _place(array: Array) -> Place:
    return array.ctypes.data, array.nbytes


def _arrays(held: Any) -> list[Array]:
    parts = held if isinstance(held, list | tuple) else [held]
    return [part for part in parts if isinstance(part, np.ndarray)]


def _bytes(held: Any) -> int:
    return sum([array.nbytes for array in _arrays(held)])


def _has_key(argument: object) -> bool:
    if isinstance(argument, np.ndarray):
        return not argument.dtype.hasobject
    return isinstance(argument, Hashable)

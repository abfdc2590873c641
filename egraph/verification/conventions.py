"""The inputs of a transformer that must agree with each other: tokens, cache, mask, positions."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from egraph.ir import Value
from egraph.ir.graph import Array

Shapes = Mapping[Value, tuple[int, ...]]

_TOKENS = re.compile(r"input_ids|inputs_embeds", re.IGNORECASE)
_CACHE = re.compile(r"past(?!.*(encoder|cross))", re.IGNORECASE)
_PADDING_MASK = re.compile(r"(?<!encoder_)att(entio)?n_mask", re.IGNORECASE)
_POSITIONS = re.compile(r"position_ids|cache_position", re.IGNORECASE)


def mask_shapes(shapes: Shapes) -> dict[Value, tuple[int, ...]]:
    """A decoder's mask spans the cached tokens and the new ones, whatever its size is called."""
    past = _cached_length(shapes)
    new = [shape[1] for v, shape in shapes.items() if _TOKENS.search(v.name) and len(shape) > 1]
    return {
        value: (*shape[:-1], past + new[-1])
        for value, shape in shapes.items()
        if past and new and _PADDING_MASK.search(value.name) and value.shape
        if not isinstance(value.shape[-1], int)
    }


def conventional(value: Value, shapes: Shapes, *, padded: bool) -> Array | None:
    """What a tokenizer would give for this input, or None if its name does not tell."""
    shape = shapes[value]
    if not shape or value.dtype.is_float:
        return None
    places = np.broadcast_to(np.arange(shape[-1]), shape)
    if _POSITIONS.search(value.name):
        return places + _cached_length(shapes)
    if "mask" in value.name.lower():
        return (places < shape[-1] - padded * (shape[-1] // 4)).astype(np.int64)
    return None


def _cached_length(shapes: Shapes) -> int:
    # Caches end in (length, head size).
    lengths = (shape[-2] for v, shape in shapes.items() if _CACHE.match(v.name) and len(shape) > 2)
    return next(lengths, 0)

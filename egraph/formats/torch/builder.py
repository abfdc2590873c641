"""An FX graph in the making: its names, its constants, and the copies that keep strides right."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode

from egraph.formats.torch import strides
from egraph.formats.torch.calls import op_name, origin, run_fake, val
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.tensors import dtype_of, faking, shape_of
from egraph.ir import DType


class Builder:
    def __init__(self, dialect: Dialect, mode: FakeTensorMode, reserved: set[str]) -> None:
        self.graph = fx.Graph()
        #: What the `get_attr` nodes fetch.
        self.attributes: dict[str, Any] = {}
        #: The constants that were added, as placeholders after all the others.
        self.constants: dict[fx.Node, torch.Tensor] = {}
        self._dialect = dialect
        self._mode = mode
        self._reserved = reserved
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._last_input: fx.Node | None = None
        self._relaid: dict[tuple[fx.Node, int], fx.Node] = {}

    def module(self, original: fx.GraphModule) -> fx.GraphModule:
        module = fx.GraphModule(self.attributes, self.graph)
        module.meta.update(original.meta)
        return module

    def add_constant(self, hint: str, data: torch.Tensor) -> fx.Node:
        last = self._last_input
        with self.graph.inserting_after(last) if last else self.graph.inserting_before():
            node = self.graph.placeholder(self._name(f"c_{hint}"))
        node.target, self._last_input = node.name, node
        node.meta["val"] = self._mode.from_tensor(data, static_shapes=True)
        self.constants[node] = data
        return node

    def _add_input(self, source: fx.Node) -> fx.Node:
        node = self._last_input = self.graph.node_copy(source)
        node.name = self._name(source.name, is_own=True)
        return node

    def _name(self, hint: str, *, is_own: bool = False) -> str:
        """`hint` itself for the node that had it, and otherwise a name that no node had."""
        name = hint
        if not is_own or name in self._taken:
            stem = re.sub(r"\W|^(?=\d)", "_", hint.lower(), flags=re.ASCII)
            while name in self._taken or name in self._reserved or name is hint:
                self._counts[stem] += 1
                name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def _add(self, name: str, target: Any, args: Any, kwargs: Any, meta: dict[str, Any]) -> fx.Node:
        node = self.graph.create_node("call_function", target, args, kwargs, name)
        node.name, node.meta = name, meta
        return node

    def _helper(self, served: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        with faking(self._mode):
            meta = origin(served) | {"val": run_fake(target, args, kwargs)}
        return self._add(self._name(op_name(target).split(".")[-2]), target, args, kwargs, meta)

    def _laid_out_like(
        self, original: fx.Node, node: fx.Node, served: fx.Node, is_alike: Callable[..., bool]
    ) -> fx.Node:
        """`node`, or a copy of it that lies in memory as `original` did."""
        want, have = val(original), val(node)
        if have is want or dtype_of(want) is DType.OPAQUE or shape_of(want) != shape_of(have):
            return node
        if is_alike(want, have):
            return node
        key = node, id(want)
        if key not in self._relaid:
            self._relaid[key] = self._copy_like(want, node, served)
        return self._relaid[key]

    def _copy_like(self, want: torch.Tensor, node: fx.Node, served: fx.Node) -> fx.Node:
        targets = self._dialect.targets
        order = strides.memory_order(want)
        if op_name(targets["identity"]).startswith("dim_order_ops"):
            return self._helper(served, targets["identity"], node, dim_order=order)
        if isinstance(targets["identity"], OpOverload) and not strides.is_like_a_copy(want):
            # PyTorch cannot compute a symbol that no input has as a size, or as a factor of one.
            with suppress(AssertionError):
                return self._strided_copy(want, node, served)
        if order == sorted(order):
            return self._contiguous(node, served)
        ordered = self._contiguous(self._helper(served, targets["transpose"], node, order), served)
        inverse = sorted(range(len(order)), key=order.__getitem__)
        return self._helper(served, targets["transpose"], ordered, inverse)

    def _strided_copy(self, want: torch.Tensor, node: fx.Node, served: fx.Node) -> fx.Node:
        """A copy with the very strides and offset of `want`, though they skip or repeat memory."""
        aten, options = torch.ops.aten, {"dtype": val(node).dtype, "device": want.device}
        offset, *numbers = self._sizes([want.storage_offset(), *want.shape, *want.stride()], served)
        shape, steps = numbers[: want.dim()], numbers[want.dim() :]
        repeated = strides.repeated_axes(want)
        for axis in repeated:
            node = self._helper(served, aten.slice.Tensor, node, axis, 0, 1)
        stored = [1 if axis in repeated else size for axis, size in enumerate(shape)]
        if offset:
            stored, steps = [2, *stored], [offset, *steps]
        frame = self._helper(served, aten.empty_strided.default, stored, steps, **options)
        if offset:
            frame = self._helper(served, aten.select.int, frame, 0, 1)
        copy = self._helper(served, aten.copy.default, frame, node)
        return self._helper(served, aten.expand.default, copy, shape) if repeated else copy

    def _sizes(self, sizes: list[Any], served: fx.Node) -> list[fx.Node | int]:
        """The sizes as arguments, with nodes that compute the symbolic ones."""
        known = set(self.graph.nodes)
        try:
            return self.graph.materialize_symints(sizes)
        finally:
            for node in [node for node in self.graph.nodes if node not in known]:
                node.name = self._name("size")
                with faking(self._mode):
                    node.meta = origin(served) | {"val": run_fake(node.target, node.args, {})}

    def _contiguous(self, node: fx.Node, served: fx.Node) -> fx.Node:
        clone = self._dialect.targets["identity"]
        return self._helper(served, clone, node, memory_format=torch.contiguous_format)

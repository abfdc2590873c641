"""Which of an op's exact variants are worth a place in the e-graph."""

from collections.abc import Hashable, Mapping

from egraph.ir import NUMERIC, DType, Node, Role, Trait, Value
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, Variant, variants
from egraph.targets.menu import Menu


class Offers:
    """An illegal op is offered every legal variant, and a legal one those that may save a cast."""

    def __init__(self, menu: Menu, sets: Mapping[Value, ValueSet]) -> None:
        self._menu, self._sets = menu, sets
        self._known: dict[Hashable, list[Variant]] = {}
        #: The floats in which some op is illegal.
        self._troubled = {
            dtype
            for node, signature in menu.lacking.items()
            if node.op.kind.role is not Role.CAST
            for dtype in (*signature.operands, *signature.results)
            if dtype and dtype.is_float
        }
        cast_ends = {
            dtype
            for node, signature in menu.signatures.items()
            if node.op.kind.role is Role.CAST
            for dtype in (signature.operands[0], signature.results[0])
        }
        in_play = cast_ends | (self._troubled | {DType.F32} if self._troubled else set())
        self._in_play = [dtype for dtype in NUMERIC if dtype in in_play]

    def of(self, node: Node) -> list[Variant]:
        is_lacking = node in self._menu.lacking
        if not (is_lacking or self._in_play):
            return []
        sets, values = self._sets, (*node.operands, *node.results)
        key = (
            node.op,
            self._menu.signatures[node],
            tuple([sets.get(value) for value in values if value]),
            # All else that a proof reads.
            (node.attributes and tuple(map(node.attributes.get, ("variant", "low", "high"))))
            or None,
            node.op.kind.name.startswith("reduce_") and node.reads()[0].shape,
        )
        if key not in self._known:
            self._known[key] = self._select(node, is_lacking)
        return self._known[key]

    def _select(self, node: Node, is_lacking: bool) -> list[Variant]:
        dtypes = NUMERIC if is_lacking else self._in_play
        legal = [
            variant
            for variant in variants(node, self._sets, dtypes, is_lacking=is_lacking)
            if self._menu.any_permits(node.op, variant.signature)
        ]
        if not is_lacking:
            is_troubled = node.result.dtype in self._troubled
            return [v for v in legal if is_troubled or v.fidelity is not Fidelity.WIDER]

        # The meaning of a narrow op is its f32 form, and f64 is never the cheaper of the two.
        own = node.signature
        modest = [
            v for v in legal if DType.F64 not in {*v.signature[0], *v.signature[1]} - {*own[0]}
        ]
        serves_all = all(
            any(
                variant.fidelity is not Fidelity.NARROWER
                and self._menu.permits(target, node.op, variant.signature)
                and DType.F32 in (*variant.signature[0], *variant.signature[1])
                for variant in modest
            )
            for target in self._menu.targets
        )
        bits_are_fixed = (
            node.op.kind.role is not Role.ARITHMETIC
            or Trait.CORRECTLY_ROUNDED in node.op.kind.traits
        )
        return (
            modest if serves_all and not (bits_are_fixed and DType.F64 in self._in_play) else legal
        )

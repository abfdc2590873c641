"""Which of an op's exact variants are worth a place in the e-graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from egraph.ir import NUMERIC, DType, Node, Op, Role, Signature, Value
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, Variant, variants, widened
from egraph.targets.departures import departs
from egraph.targets.menu import Menu, cast_signature

_PROOF_ATTRIBUTES = ("variant", "low", "high", "precision")


class Offers:
    """An illegal op is offered every legal variant, and a legal one those that may save a cast."""

    def __init__(self, menu: Menu, sets: Mapping[Value, ValueSet], cast: Op) -> None:
        self._menu, self._sets, self._cast = menu, sets, cast
        self._known: dict[Hashable, list[Variant]] = {}
        self._cast_ends = {
            dtype
            for node, signature in menu.signatures.items()
            if node.op.kind.role is Role.CAST
            for dtype in (signature.operands[0], signature.results[0])
        }
        # In another dtype these would add a cast, to a model that needs none.
        self._moving_constants = _moving_constants(() if menu.lacking else menu.signatures)
        self._keys = {node: self._key(node) for node in menu.lacking}
        illegal = {key: node for node, key in self._keys.items()}
        legal_forms = {key: self._legal(node, NUMERIC) for key, node in illegal.items()}
        # f64 is never the cheaper of two floats that both serve, and would double the e-graph.
        wants_f64 = DType.F64 in self._cast_ends or not all(
            self._f32_serves(illegal[key], forms) for key, forms in legal_forms.items() if forms
        )
        #: For each dtype in which some op is illegal, those that such ops run in instead.
        self._substitutes: dict[DType | None, set[DType | None]] = {}
        for key, node in illegal.items():
            own = _dtypes(node.signature)
            self._known[key] = [
                variant
                for variant in legal_forms[key]
                if wants_f64 or DType.F64 in own or DType.F64 not in _dtypes(variant.signature)
            ]
            for variant in self._known[key]:
                for old, new in zip(own, _dtypes(variant.signature), strict=True):
                    if old is not new:
                        self._substitutes.setdefault(old, set()).add(new)

    def of(self, node: Node) -> list[Variant]:
        if not (self._cast_ends or self._substitutes):
            return []
        if node in self._moving_constants:
            return []
        key = self._keys.get(node) or self._key(node)
        if key not in self._known:
            substitutes = (self._substitutes.get(d, ()) for d in _dtypes(node.signature))
            in_play = self._cast_ends.union(*substitutes)
            self._known[key] = [
                variant
                for variant in self._legal(node, [dtype for dtype in NUMERIC if dtype in in_play])
                if variant.fidelity is not Fidelity.WIDER or node.result.dtype in self._substitutes
            ]
        return self._known[key]

    def _key(self, node: Node) -> Hashable:
        """All that the proofs of a node's variants read."""
        sets, attributes = self._sets, node.attributes
        return (
            node.op,
            self._menu.signatures[node],
            tuple([(sets.get(v), not v.load) for v in (*node.operands, *node.results) if v]),
            tuple(map(attributes.get, _PROOF_ATTRIBUTES)) if attributes else None,
            node.op.kind.name.startswith("reduce_") and node.reads()[0].shape,
        )

    def _legal(self, node: Node, dtypes: Sequence[DType]) -> list[Variant]:
        found = variants(node, self._sets, dtypes, is_lacking=node in self._menu.lacking)
        if node not in self._menu.lacking and self._departs(node, node.signature):
            return []
        # A narrow float op that a target lacks means its f32 form, whatever that gives.
        meaning = widened(node) if node in self._menu.lacking else None
        return [
            variant
            for variant in found
            if self._menu.any_permits(node.op, variant.signature)
            and (variant.signature == meaning or not self._departs(node, variant.signature))
        ]

    def _departs(self, node: Node, signature: Signature) -> bool:
        return departs(self._menu.targets, node, signature, self._sets, "dtype")

    def _f32_serves(self, node: Node, forms: Sequence[Variant]) -> bool:
        """Whether the node has a form without f64 that every target runs, casts and all."""
        menu, own = self._menu, _dtypes(node.signature)

        def serves(signature: Signature) -> bool:
            dtypes = _dtypes(signature)
            changes = [(a, b) for a, b in zip(own, dtypes, strict=True) if a and b and a is not b]
            casts = [cast_signature(*pair) for a, b in changes for pair in ((a, b), (b, a))]
            return (
                DType.F64 not in dtypes
                and menu.all_permit(node.op, signature)
                and all(menu.all_permit(self._cast, cast) for cast in casts)
            )

        return any(v.fidelity is not Fidelity.NARROWER and serves(v.signature) for v in forms)


def _moving_constants(nodes: Iterable[Node]) -> set[Node]:
    """The layout ops whose results hold only elements of constants."""
    found: dict[Value | None, Node] = {}
    for node in nodes:
        if node.op.kind.role is Role.LAYOUT:
            data = (node.operands[at] for at in node.data_positions())
            if all(value and (value.load or value in found) for value in data):
                found.update(dict.fromkeys(node.results, node))
    return set(found.values())


def _dtypes(signature: Signature) -> tuple[DType | None, ...]:
    return (*signature.operands, *signature.results)

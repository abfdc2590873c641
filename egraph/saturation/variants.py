"""Which of an op's exact variants are worth a place in the e-graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import prod

from egraph.ir import NUMERIC, DType, Node, Op, Role, Signature, Trait, Value
from egraph.ir.geometry import MAX_RANK
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, Variant, half_floats, variants, widened
from egraph.targets.departures import departs
from egraph.targets.support import Support, cast_signature

_PROOF_ATTRIBUTES = ("nonstandard", "low", "high", "precision")


class VariantSearch:
    """An illegal op gets every legal variant, and a legal one those that may save a cast."""

    def __init__(self, support: Support, sets: Mapping[Value, ValueSet], cast: Op) -> None:
        self._support, self._sets, self._cast = support, sets, cast
        self._known: dict[Hashable, list[Variant]] = {}
        self._cast_ends = {
            dtype
            for node, signature in support.signatures.items()
            if node.op.kind.role is Role.CAST
            for dtype in (signature.operands[0], signature.results[0])
        }
        # In another dtype these would add a cast, to a model that needs none.
        needs_none = not (support.lacking or support.has_fallback)
        self._moving_constants = _moving_constants(support.signatures if needs_none else ())
        nodes = support.signatures if support.has_fallback else support.lacking
        # A device may lack what its table lists, as many lack f16. So no new dtype but these.
        written = (dtype for each in set(support.signatures.values()) for dtype in _dtypes(each))
        self._on_device = {None, DType.BOOL, DType.I32, DType.F32, *written}
        self._keys = {node: self._key(node) for node in nodes if self.needs_variant(node)}
        illegal = {key: node for node, key in self._keys.items()}
        legal_forms = {key: self._legal(node, NUMERIC) for key, node in illegal.items()}
        # f64 is never the cheaper of two floats that both serve, and would double the e-graph.
        self._wants_f64 = DType.F64 in self._cast_ends or not all(
            self._f32_serves(illegal[key], forms) for key, forms in legal_forms.items() if forms
        )
        #: For each dtype in which some op is illegal, those that such ops run in instead.
        self._substitutes: dict[DType | None, set[DType | None]] = {}
        for key, node in illegal.items():
            own = _dtypes(node.signature)
            self._known[key] = self._narrowest(node, legal_forms[key])
            for variant in self._known[key]:
                for old, new in zip(own, _dtypes(variant.signature), strict=True):
                    if old is not new:
                        self._substitutes.setdefault(old, set()).add(new)

    def needs_variant(self, node: Node) -> bool:
        """A host may as well keep the arithmetic on a few sizes."""
        values = filter(None, (*node.operands, *node.results))
        return self._support.lacks(node) and (
            self._support.is_illegal(node) or not all(map(_holds_sizes, values))
        )

    def of(self, node: Node) -> list[Variant]:
        is_lacking = self.needs_variant(node)
        is_idle = not (is_lacking or self._cast_ends or self._substitutes)
        if is_idle or node in self._moving_constants:
            return []
        key = self._keys.get(node) or self._key(node)
        if key not in self._known and is_lacking:
            forms = self._legal(node, NUMERIC)
            self._known[key] = self._narrowest(node, forms) or forms
        elif key not in self._known:
            substitutes = (self._substitutes.get(d, ()) for d in _dtypes(node.signature))
            in_play = self._cast_ends.union(*substitutes)
            self._known[key] = [
                variant
                for variant in self._legal(node, [dtype for dtype in NUMERIC if dtype in in_play])
                if variant.fidelity is not Fidelity.WIDER or node.result.dtype in self._substitutes
            ]
        return self._known[key]

    def _narrowest(self, node: Node, forms: list[Variant]) -> list[Variant]:
        if self._support.has_fallback:
            return [v for v in forms if self._on_device.issuperset(_dtypes(v.signature))] or forms
        if self._wants_f64 or DType.F64 in _dtypes(node.signature):
            return forms
        return [variant for variant in forms if DType.F64 not in _dtypes(variant.signature)]

    def _key(self, node: Node) -> Hashable:
        """All that the proofs of a node's variants read."""
        sets, attributes = self._sets, node.attributes
        return (
            node.op,
            self._support.signatures.get(node) or node.signature,
            tuple([(sets.get(v), not v.load) for v in (*node.operands, *node.results) if v]),
            tuple(map(attributes.get, _PROOF_ATTRIBUTES)) if attributes else None,
            (node.op.kind.name.startswith("reduce_") or _sums_integers(node))
            and node.reads()[0].shape,
        )

    def _legal(self, node: Node, dtypes: Sequence[DType]) -> list[Variant]:
        support, is_lacking = self._support, self._support.is_illegal(node)
        falls_back = not is_lacking and self.needs_variant(node)
        # A host that has a kernel for a narrow float op fixes its bits.
        is_free = falls_back and not half_floats(node.reads())
        if falls_back:
            dtypes = [dtype for dtype in dtypes if dtype in self._on_device]
        found = variants(node, self._sets, dtypes, is_lacking=is_lacking or is_free)
        if falls_back:
            found = (each for each in found if not support.falls_back(node.op, each.signature))
        if not is_lacking and self._departs(node, node.signature):
            return []
        # A narrow float op that a target lacks means its f32 form, whatever that gives.
        meaning = widened(node) if is_lacking else None
        return [
            variant
            for variant in found
            if self._support.any_permits(node.op, variant.signature)
            and (variant.signature == meaning or not self._departs(node, variant.signature))
        ]

    def _departs(self, node: Node, signature: Signature) -> bool:
        return departs(self._support.targets, node, signature, self._sets, "dtype")

    def _f32_serves(self, node: Node, forms: Sequence[Variant]) -> bool:
        """Whether the node has a form without f64 that every target runs, casts and all."""
        support, own = self._support, _dtypes(node.signature)

        def serves(signature: Signature) -> bool:
            dtypes = _dtypes(signature)
            changes = [(a, b) for a, b in zip(own, dtypes, strict=True) if a and b and a is not b]
            casts = [cast_signature(*pair) for a, b in changes for pair in ((a, b), (b, a))]
            return (
                DType.F64 not in dtypes
                and support.all_permit(node.op, signature)
                and all(support.all_permit(self._cast, cast) for cast in casts)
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


def _holds_sizes(value: Value) -> bool:
    shape = value.static_shape
    return value.dtype is DType.I64 and shape is not None and prod(shape) <= MAX_RANK


def _sums_integers(node: Node) -> bool:
    return node.result.dtype.is_integer and Trait.ACCUMULATES in node.op.kind.traits


def _dtypes(signature: Signature) -> tuple[DType | None, ...]:
    return (*signature.operands, *signature.results)

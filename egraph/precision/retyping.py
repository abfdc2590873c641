"""Graphs whose ops run in other dtypes. A value is converted once, for all its readers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, count

from egraph.ir import DType, Graph, Node, Program, Role, Signature, Value, walk
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.edit import in_dtype, new_cast, new_node, retyped, version_of, with_live_nodes
from egraph.numerics.casts import convert
from egraph.numerics.variants import HALF_FLOATS
from egraph.passes.folding import is_small

#: The dtypes of these are part of what they compute.
_AS_WRITTEN = (Role.FIXED, Role.OPAQUE, Role.RANDOM)


def signatures_in(node: Node, old: Sequence[DType], new: DType) -> Iterator[Signature]:
    """The signatures that the op can have with `new` for `old` dtypes, the most thorough first."""
    op, own = node.op, node.signature
    if op.kind.role in _AS_WRITTEN or op.kind.name in QDQ_KINDS:
        return
    slots = [
        *zip(map(op.operand_variable, count()), own.operands, strict=False),
        *zip(map(op.result_variable, count()), own.results, strict=False),
    ]
    free = dict.fromkeys(variable for variable, dtype in slots if variable and dtype in old)

    def signature(chosen: Collection[str]) -> Signature:
        return retyped(
            op, own, lambda name, dtype: new if name in chosen and dtype in old else dtype
        )

    subsets = (each for size in range(len(free), 0, -1) for each in combinations(free, size))
    yield from filter(op.admits, map(signature, subsets))


def signature_in_f32(node: Node) -> Signature | None:
    return next(signatures_in(node, HALF_FLOATS, DType.F32), None)


def is_idle_cast(node: Node, signature: Signature) -> bool:
    return node.op.kind.role is Role.CAST and signature.operands[0] is signature.results[0]


def in_f32(program: Program, graph: Graph) -> Graph:
    """The graph with no rounding to f16 or bf16 that it can do without, and constant weights."""
    signatures = {
        node: signature
        for each in walk([graph])
        for node in each.nodes
        if (signature := signature_in_f32(node))
    }
    kept = {value: value.dtype for each in walk([graph]) for value in each.kept}
    return with_dtypes(program, graph, signatures, kept)


def with_dtypes(
    program: Program,
    graph: Graph,
    signatures: Mapping[Node, Signature],
    dtypes: Mapping[Value, DType],
) -> Graph:
    """The graph in which nodes have these signatures, and values are first cast to these dtypes."""
    return _Retyper(program, graph, signatures, dtypes).rewrite(graph.captures)


class _Retyper:
    def __init__(
        self,
        program: Program,
        graph: Graph,
        signatures: Mapping[Node, Signature],
        dtypes: Mapping[Value, DType],
    ) -> None:
        self._program, self._graph = program, graph
        self._signatures, self._dtypes = signatures, dtypes
        self._nodes: list[Node] = []
        #: Each value in the dtypes that it has so far. The others are cast from the first.
        self._forms: dict[Value, dict[DType, Value]] = {}
        #: The results that no node gives yet under their own name.
        self._unnamed: set[Value] = set()

    def rewrite(self, captures: Sequence[Value]) -> Graph:
        """`captures` take the place of the graph's own."""
        graph = self._graph
        for old, new in zip(graph.captures, captures, strict=True):
            if new is not old:
                self._unnamed.add(old)
                self._settle(old, new, None)
        for node in graph.nodes:
            self._add(node)
        for value in (*graph.outputs, *graph.kept):
            if value in self._unnamed and (form := self._form(value, value.dtype)) is not value:
                self._nodes.append(new_node(self._program, "identity", [form], value, None))
            self._unnamed.discard(value)
        return with_live_nodes(replace(graph, captures=captures), self._nodes)

    def _add(self, node: Node) -> None:
        signature = self._signatures.get(node) or node.signature
        operands = [
            value and self._form(value, dtype, node)
            for value, dtype in zip(node.operands, signature.operands, strict=True)
        ]
        self._unnamed.update(filter(None, node.results))
        if (load := node.attributes.get("parameter")) and node.result.dtype.is_float:
            self._settle(node.result, replace(node.result, load=load, source=node.source), node)
            return
        if node in self._signatures and node.op.kind.role is Role.CAST:
            operand, dtype = next(filter(None, operands)), next(filter(None, signature.results))
            if operand.dtype is dtype or _is_folded(operand, dtype):
                self._settle(node.result, self._cast(node.result, operand, dtype, node), node)
                return
        results = [
            value and dtype and self._new_form(value, dtype)
            for value, dtype in zip(node.results, signature.results, strict=True)
        ]
        if node.bodies:
            captures = [self._form(value, None, node) for value in node.captures]
            bodies = [self._body(body, captures) for body in node.bodies]
            new = replace(
                node, operands=operands, results=results, bodies=bodies, captures=captures
            )
        else:
            is_same = operands == list(node.operands) and results == list(node.results)
            new = node if is_same else version_of(node, operands, results)
        self._nodes.append(new)
        for value, computed in zip(node.results, results, strict=True):
            if value and computed:
                self._settle(value, computed, node)

    def _body(self, body: Graph, outer: Sequence[Value]) -> Graph:
        captures = [
            inner if inner.dtype is value.dtype else replace(value, source=None)
            for inner, value in zip(body.captures, outer, strict=True)
        ]
        return _Retyper(self._program, body, self._signatures, self._dtypes).rewrite(captures)

    def _settle(self, value: Value, computed: Value, serving: Node | None) -> None:
        dtype = self._dtypes.get(value, computed.dtype)
        self._forms[value] = {dtype: self._cast(value, computed, dtype, serving)}

    def _form(self, value: Value, dtype: DType | None, serving: Node | None = None) -> Value:
        """The value in this dtype, or with none as it was settled."""
        if value not in self._forms:
            self._settle(value, value, serving)
        forms = self._forms[value]
        settled = next(iter(forms.values()))
        if dtype and dtype not in forms:
            forms[dtype] = self._cast(value, settled, dtype, serving)
        return forms[dtype] if dtype else settled

    def _cast(self, value: Value, form: Value, dtype: DType, serving: Node | None) -> Value:
        if form.dtype is dtype:
            return form
        if (load := form.load) and _is_folded(form, dtype):
            cast = form.dtype, dtype, self._program.cast_mode
            return replace(in_dtype(form, dtype), load=lambda: convert(load(), *cast))
        result = self._new_form(value, dtype)
        self._nodes.append(new_cast(self._program, form, result, serving))
        return result

    def _new_form(self, value: Value, dtype: DType) -> Value:
        """The value itself, if this form has its dtype and the numbers that its readers see."""
        is_final = value in self._forms or self._dtypes.get(value, dtype) is dtype
        if dtype is value.dtype and is_final and value in self._unnamed:
            self._unnamed.remove(value)
            return value
        return in_dtype(value, dtype)


def _is_folded(value: Value, dtype: DType) -> bool:
    """Left to extraction, a weight with two readers would stay wide behind its cast."""
    return (
        bool(value.load)
        and value.dtype.is_float
        and (dtype in HALF_FLOATS or (dtype.is_float and is_small(value)))
    )

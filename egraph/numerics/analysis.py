"""What every tensor of a model can hold."""

from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence

from egraph.ir import DType, Graph, Node, NotEvaluableError, Signature, Value, walk
from egraph.ir.edit import in_dtypes
from egraph.ir.graph import Array
from egraph.numerics.extents import extents_of
from egraph.numerics.parts import SignCases, SizeVectors
from egraph.numerics.transfer import Operands, transfer_for
from egraph.numerics.values import ValueSet


def analyse(
    graphs: Iterable[Graph],
    given: Mapping[Value, ValueSet],
    inspect: Callable[[Value], bool],
    unknown: Container[Node] = (),
) -> dict[Value, ValueSet]:
    """A set for every numeric value, those of bodies too.

    The sets in `given` are taken on trust, and a `Size` there bounds a dimension. Only the
    constants that `inspect` accepts are read for their sets. The `unknown` nodes may give anything.
    """
    sets = dict(given)
    by_parts = SizeVectors(sets, infer), SignCases(sets, infer)

    # Equal constants may share their `load`.
    loaded: dict[Hashable, ValueSet] = {}

    def admit(values: Iterable[Value | None]) -> None:
        for value in values:
            if value and value not in sets and value.dtype.is_numeric:
                sets[value] = unproduced(value)

    def unproduced(value: Value) -> ValueSet:
        if value.load is None or not inspect(value):
            return ValueSet.of(value.dtype)
        key = value.load, value.dtype
        return loaded.get(key) or loaded.setdefault(key, _of_constant(*key))

    for graph in walk(graphs):
        admit(graph.inputs)
        admit(graph.captures)
        for node in graph.nodes:
            if node in unknown:
                admit(node.results)
                continue
            admit(node.operands)
            for result, values in zip(node.results, infer(node, sets), strict=True):
                if result and values:
                    sets[result] = values & given[result] if result in given else values
            if len(node.results) == 1 and (only := node.results[0]) and only in sets:
                for parts in by_parts:
                    if (values := parts.follow(node)) and values is not sets[only]:
                        sets[only] &= values
            for body in node.bodies:
                admit(node.captures)
                pairs = zip(body.captures, node.captures, strict=True)
                sets.update((inner, sets[outer]) for inner, outer in pairs if outer in sets)
        admit(graph.outputs)
        admit(graph.kept)
    return sets


def _of_constant(load: Callable[[], Array], dtype: DType) -> ValueSet:
    try:
        return ValueSet.of_array(load(), dtype)
    except NotEvaluableError:
        return ValueSet.of(dtype)


def infer(node: Node, sets: Mapping[Value, ValueSet]) -> Sequence[ValueSet | None]:
    """A set for each result, or None for one that is left out or is not numeric.

    An operand that `sets` lacks can hold anything, and so can a dimension whose `Size` it lacks.
    An integer op that may wrap gives its whole dtype.
    """
    return [
        _infer_result(node, position, result.dtype, sets)
        if result and result.dtype.is_numeric
        else None
        for position, result in enumerate(node.results)
    ]


def infer_as(node: Node, signature: Signature, sets: Mapping[Value, ValueSet]) -> ValueSet | None:
    """The set of the node's first result, were it run in these dtypes on the same numbers."""
    version = in_dtypes(node, signature)
    pairs = zip(node.operands, version.operands, strict=True)
    given = {new: sets[old] for old, new in pairs if old and new and old in sets}
    return infer(version, ChainMap(given, sets))[0]  # type: ignore[arg-type]


def _infer_result(
    node: Node, position: int, dtype: DType, sets: Mapping[Value, ValueSet]
) -> ValueSet:
    whole, transfer = ValueSet.of(dtype), transfer_for(node, position)
    if transfer is None:
        return whole
    operands = Operands(
        sets.get(value) or ValueSet.of(value.dtype) if value and value.dtype.is_numeric else None
        for value in node.operands
    )
    operands.extents = lambda: extents_of(node.operands[0], sets)
    values = transfer(node, operands, dtype)
    return values if values and values <= whole else whole

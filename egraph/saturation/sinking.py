"""How far the model's own transposes could move down, where there is a gain on the way."""

from collections.abc import Callable, Iterable

from egraph.ir import Node, Role, Value
from egraph.ir.geometry import Permutation, permute


def sinking_transposes(
    nodes: Iterable[Node],
    source: Callable[[Node], Permutation | None],
    passes: Callable[[Node, Permutation], bool],
) -> dict[Node, list[Permutation]]:
    """For each node, the permutations that should move past it."""
    reach: dict[Value, dict[Permutation, None]] = {}
    passed: list[tuple[Node, Permutation]] = []
    wanted: set[tuple[Value | None, Permutation]] = set()
    # What a run of transposes, with only casts between them, comes to.
    merged: dict[Value | None, Permutation] = {}
    for node in nodes:
        arriving = [(v, axes) for v in node.operands if v and v in reach for axes in reach[v]]
        earlier = merged.get(node.operands[0]) if node.operands else None
        if own := source(node):
            whole = permute(earlier, own) if earlier and len(earlier) == len(own) else own
            merged[node.result], reach[node.result] = whole, {own: None}
            if list(whole) != sorted(whole):
                reach[node.result][whole] = None
        elif earlier and node.op.kind.name in ("cast", "identity"):
            merged[node.result] = earlier
        for axes in dict.fromkeys(axes for _, axes in arriving):
            sources = {value for value, other in arriving if other == axes}
            if passes(node, axes):
                passed.append((node, axes))
                for result in filter(None, node.results):
                    reach.setdefault(result, {})[axes] = None
                    if len(sources) > 1 or _shrinks(node):
                        wanted.add((result, axes))
            elif node.op.kind.name.startswith(("transpose", "reshape", "gemm", "reduce_", "arg")):
                wanted.update((value, axes) for value in sources)
    sinking: dict[Node, list[Permutation]] = {}
    for node, axes in reversed(passed):
        if any((result, axes) in wanted for result in node.results):
            wanted.update((value, axes) for value in node.reads())
            sinking.setdefault(node, []).append(axes)
    return sinking


def _shrinks(node: Node) -> bool:
    kind = node.op.kind
    if kind.role is Role.CAST or kind.name in ("quantize", "rescale"):
        return node.result.dtype.bits < node.reads()[0].dtype.bits
    return kind.role is Role.COMPARISON or kind.name.startswith(("reduce_", "slice", "gather"))

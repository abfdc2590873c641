"""The figures of one program on one target."""

from collections.abc import Sequence
from dataclasses import dataclass

from egraph.costs.models import ENode
from egraph.costs.pricing import Pricer
from egraph.ir import Graph, Node, walk
from egraph.passes.folding import stored_bytes
from egraph.targets.legality import Legality


@dataclass(frozen=True)
class Tally:
    """The casts that the runtime adds count. Those that it computes once, at load, do not."""

    #: None for a model that is in no file.
    file_bytes: int | None
    weight_bytes: int
    #: What the runtime adds to the weights when it loads them, mostly by widening them.
    held_bytes: int
    ops: int
    illegal_ops: int
    #: Those that have no kernel, and that the runtime runs in f32 between casts of its own.
    widened_ops: int
    unchecked_ops: int
    casts: int
    cast_bytes: int
    transposes: int
    transpose_bytes: int
    #: For a target with a fallback. Each makes the device wait.
    copies_to_host: int
    cost: float


def tally(
    graphs: Sequence[Graph],
    views: Sequence[tuple[Node, ENode]],
    legality: Legality,
    price: Pricer,
    file_bytes: int | None,
) -> Tally:
    """`views` are the ops as the runtime runs them."""
    running = [view for _, view in views if not view.is_constant]
    casts = [view.bytes for view in running if view.kind == "cast"]
    transposes = [view.bytes for view in running if view.kind == "transpose"]
    weights = {v for graph in walk(graphs) for node in graph.nodes for v in node.reads() if v.load}
    # PyTorch's weights are results of nodes, since a caller may load others.
    weights |= {n.result for g in walk(graphs) for n in g.nodes if "parameter" in n.attributes}
    weights.difference_update(*(graph.captures for graph in walk(graphs)))
    return Tally(
        file_bytes=file_bytes,
        weight_bytes=sum(map(stored_bytes, weights)),
        held_bytes=sum(view.bytes_held for _, view in views),
        ops=legality.op_count,
        illegal_ops=sum(group.count for group in legality.illegal),
        widened_ops=sum(group.count for group in legality.widened),
        unchecked_ops=sum(group.count for group in legality.unchecked),
        casts=len(casts),
        cast_bytes=sum(casts),
        transposes=len(transposes),
        transpose_bytes=sum(transposes),
        copies_to_host=sum(view.op == "CopyToHost" for view in running),
        cost=price.total(views),
    )

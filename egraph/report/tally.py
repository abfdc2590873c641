"""The figures of one program on one target."""

from collections.abc import Sequence
from dataclasses import dataclass

from egraph.ir import Graph
from egraph.saturation.pricing import Pricer, Viewer
from egraph.targets.legality import Legality


@dataclass(frozen=True)
class Tally:
    """Casts and transposes that the runtime computes once, at load, are not counted."""

    ops: int
    #: Those that the target has no kernel for, whether or not its runtime gets round that.
    illegal_ops: int
    unchecked_ops: int
    casts: int
    cast_bytes: int
    transposes: int
    transpose_bytes: int
    cost: float


def tally(graphs: Sequence[Graph], legality: Legality, viewer: Viewer, price: Pricer) -> Tally:
    views = list(viewer.nodes(graphs))
    running = [view for _, view in views if not view.is_constant]
    casts = [view.bytes for view in running if view.kind == "cast"]
    transposes = [view.bytes for view in running if view.kind == "transpose"]
    return Tally(
        ops=len(views),
        illegal_ops=sum(group.count for group in (*legality.illegal, *legality.widened)),
        unchecked_ops=sum(group.count for group in legality.unchecked),
        casts=len(casts),
        cast_bytes=sum(casts),
        transposes=len(transposes),
        transpose_bytes=sum(transposes),
        cost=price.total(views),
    )

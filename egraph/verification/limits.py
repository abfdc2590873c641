"""How large an input can be before it indexes past a table, or asks for a huge tensor."""

from collections.abc import Iterator

from egraph.ir import DType, Graph, Node, Role, Value
from egraph.ir.sizes import Sizes

#: The most that an input may hold if it can become a size, a count or an unknown op's index.
SMALL = 4

_INDEXING = {"gather", "gather_elements", "gather_nd", "scatter", "scatter_add"}
_SIZED_BY_ALL = {"range", "fill"}
_SIZED_BY_REST = {"reshape", "expand", "tile", "pad", "slice", "split", "resize", "top_k"}
_UNKNOWN = {"opaque", "fixed_kernel", "float_kernel", "fused_contraction", "rearrange", "random"}
_BOUNDING = {"clamp", "minimum", "mod", "fmod"}
_INDEX_DTYPES = (DType.I32, DType.I48, DType.I64)


def find_limits(graph: Graph, sizes: Sizes) -> dict[Value, int]:
    """The greatest safe element of each value that has one. Their least is 0.

    These are guesses, traced back from the readers. A wrong one only costs a trial.
    """
    limits: dict[Value, int] = {}
    for node in reversed(graph.nodes):
        for value, limit in (*_demanded(node, sizes), *_inherited(node, limits)):
            limits[value] = min(limit, limits.get(value, limit))
    return limits


def _demanded(node: Node, sizes: Sizes) -> Iterator[tuple[Value, int]]:
    kind, data = node.op.kind.name, node.data_positions()
    rest = [
        v for position, v in enumerate(node.operands) if v and position and position not in data
    ]
    if kind in _INDEXING and (table := node.operands[0]):
        shape = sizes.of(table.shape)
        axis = node.attributes.get("axis")
        if axis is None or table.shape is None:
            rows = min((size for size in shape if size > 1), default=1)
        else:
            rows = shape[axis]
        yield from ((value, max(rows - 1, 0)) for value in rest)
    elif kind in _SIZED_BY_ALL:
        yield from ((value, SMALL) for value in node.reads())
    elif kind in _SIZED_BY_REST:
        yield from ((value, SMALL) for value in rest)
    elif kind in _UNKNOWN:
        yield from ((value, SMALL) for value in node.reads() if value.dtype in _INDEX_DTYPES)


def _inherited(node: Node, limits: dict[Value, int]) -> Iterator[tuple[Value, int]]:
    kind = node.op.kind
    known = [limits[value] for value in node.results if value in limits]
    if not known or kind.role in (Role.SHAPE, Role.COMPARISON) or kind.name in _BOUNDING:
        return
    if kind.role is Role.LAYOUT:
        sources = [node.operands[position] for position in node.data_positions()]
    else:
        sources = [*node.reads()]
    yield from ((value, min(known)) for value in sources if value)

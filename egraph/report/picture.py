"""The few ops around a cast, laid out from left to right."""

from collections.abc import Sequence
from typing import NamedTuple

from egraph.ir import Graph, Node, Value
from egraph.ir.edit import readers_of

_MOST_ROWS = 3


class Box(NamedTuple):
    """An op, or an input, a constant or an output."""

    title: str
    name: str
    node: Node | None
    #: What flows between it and `anchor`, the box next to it on the way to the cast.
    value: Value
    anchor: "Box | None" = None
    #: Counted from the cast. A row can be a half.
    column: int = 0
    row: float = 0


class Neighbours:
    """Who writes and who reads each value."""

    def __init__(self, graph: Graph) -> None:
        self._writers = {value: node for node in graph.nodes for value in node.results}
        self._readers, self._outputs = readers_of(graph), set(graph.outputs)

    def writer(self, value: Value) -> Box:
        if value in self._writers:
            return _box(self._writers[value], value)
        return Box("constant" if value.load else "input", value.name, None, value)

    def readers(self, value: Value) -> list[Box]:
        outputs = [Box("output", value.name, None, value)] * (value in self._outputs)
        return outputs + [_box(node, value) for node in dict.fromkeys(self._readers.get(value, ()))]

    def picture(self, cast: Node, culprit: Node | None) -> list[Box]:
        """Two steps each way. Where there is no room for all, `culprit` is among those shown."""

        def beside(anchor: Box, step: int, boxes: Sequence[Box]) -> list[Box]:
            if len(boxes) > _MOST_ROWS:
                boxes = sorted(boxes, key=lambda box: box.node is not culprit)
                rest = boxes[_MOST_ROWS - 1 :]
                boxes[_MOST_ROWS - 1 :] = [Box(f"{len(rest):,} more", "", None, rest[0].value)]
            column, top = anchor.column + step, anchor.row - (len(boxes) - 1) / 2
            return [Box(*box[:4], anchor, column, top + at) for at, box in enumerate(boxes)]

        centre = _box(cast, cast.result)
        before = beside(centre, -1, [self.writer(cast.reads()[0])])
        if writer := before[0].node:
            before += beside(before[0], -1, [*map(self.writer, dict.fromkeys(writer.reads()))])
        after = beside(centre, 1, self.readers(cast.result))
        if len(after) == 1 and (reader := after[0].node):
            after += beside(after[0], 1, [b for v in reader.results if v for b in self.readers(v)])
        return [centre, *before, *after]


def _box(node: Node, value: Value) -> Box:
    name = node.name or next((result.name for result in node.results if result), "")
    return Box(node.op.name, name, node, value)

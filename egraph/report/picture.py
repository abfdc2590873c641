"""The few ops around a cast, laid out from left to right."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from egraph.ir import DType, Graph, Node, Value, walk
from egraph.ir.edit import readers_of

BOX_WIDTH, BOX_HEIGHT = 124, 40
_COLUMN, _ROW = BOX_WIDTH + 66, BOX_HEIGHT + 10
_MOST_ROWS = 3


class Item(NamedTuple):
    """What a box shows: an op, or an input, a constant or an output."""

    title: str
    name: str
    node: Node | None = None


class Box(NamedTuple):
    item: Item
    #: The middle of its left side. The cast's has a `y` of zero.
    x: int
    y: int


class Arrow(NamedTuple):
    start: Box
    end: Box
    dtype: DType
    #: Whether the label is at its start. It goes at the end that it shares with no other arrow.
    joins: bool


@dataclass(frozen=True)
class Picture:
    boxes: list[Box]
    arrows: list[Arrow]

    @property
    def view_box(self) -> tuple[int, int, int, int]:
        """Of one width for every cast, so that pictures line up."""
        reach = max(abs(box.y) for box in self.boxes) + _ROW // 2
        return -2, -reach, 4 * _COLUMN + BOX_WIDTH + 4, 2 * reach


class Neighbours:
    """Who writes and who reads each value."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._writers: dict[Value, Node] = {}
        self._readers: dict[Value, list[Node]] = {}
        self._outputs: set[Value] = set()
        for graph in walk(graphs):
            self._writers |= {v: node for node in graph.nodes for v in node.results if v}
            self._readers |= readers_of(graph)
            self._outputs.update(graph.outputs)

    def writer(self, value: Value) -> Item:
        if value in self._writers:
            return _item(self._writers[value])
        return Item("constant" if value.load else "input", value.name)

    def readers(self, value: Value) -> list[Item]:
        outputs = [Item("output", value.name)] * (value in self._outputs)
        return [*outputs, *map(_item, dict.fromkeys(self._readers.get(value, ())))]

    def picture(self, cast: Node, culprit: Node | None) -> Picture:
        """Two steps each way. Where there is no room for all, `culprit` is among those shown."""
        centre = Box(_item(cast), 2 * _COLUMN, 0)
        picture = Picture([centre], [])

        def add(anchor: Box, step: int, linked: Iterable[tuple[Item, Value]]) -> list[Box]:
            links = list(linked)
            if len(links) > _MOST_ROWS:
                links.sort(key=lambda link: link[0].node is not culprit)
                shown = _MOST_ROWS - 1
                links[shown:] = [(Item(f"{len(links) - shown:,} more", ""), links[shown][1])]
            boxes = []
            for row, (item, value) in enumerate(links):
                y = anchor.y + (2 * row + 1 - len(links)) * _ROW // 2
                boxes.append(box := Box(item, anchor.x + step * _COLUMN, y))
                start, end = (box, anchor) if step < 0 else (anchor, box)
                picture.arrows.append(Arrow(start, end, value.dtype, joins=step < 0))
            picture.boxes.extend(boxes)
            return boxes

        operand = cast.reads()[0]
        (before,) = add(centre, -1, [(self.writer(operand), operand)])
        if writer := before.item.node:
            add(
                before, -1, [(self.writer(value), value) for value in dict.fromkeys(writer.reads())]
            )
        after = add(centre, 1, [(item, cast.result) for item in self.readers(cast.result)])
        if len(after) == 1 and (reader := after[0].item.node):
            add(after[0], 1, [(item, v) for v in reader.results if v for item in self.readers(v)])
        return picture


def _item(node: Node) -> Item:
    name = node.name or next((value.name for value in node.results if value), "")
    return Item(node.op.name, name, node)

"""Disjoint sets."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Partition(Generic[Item]):
    """An item that was never joined is a set of its own."""

    def __init__(self) -> None:
        self._parent: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        parent = self._parent
        while item in parent:
            above = parent[item]
            parent[item] = parent.get(above, above)
            item = above
        return item

    def join(self, items: Iterable[Item]) -> None:
        first = None
        for root in map(self.find, items):
            if first is None:
                first = root
            elif root != first:
                self._parent[root] = first

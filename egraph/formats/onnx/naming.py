"""Names that are unique, and that stay as they were wherever they can."""

from __future__ import annotations

from collections.abc import Container

from egraph.ir import Graph, Value


class FreshNames:
    def __init__(self, taken: Container[str]) -> None:
        self._taken = taken
        self._given: set[str] = set()
        self._counts: dict[str, int] = {}

    def like(self, hint: str) -> str:
        name = hint
        while name in self._taken or name in self._given:
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self._given.add(name)
        return name


class ValueNames:
    """The names of one graph's values. `fresh` knows those of every graph of the model."""

    def __init__(
        self, graph: Graph, fresh: FreshNames, outer: ValueNames | None, *, is_main: bool
    ) -> None:
        self._fresh = fresh
        self._outer = outer
        self._is_main = is_main
        # Where two values have one name, the one that callers see keeps it.
        self._owners = {value.name: value for value in (*graph.kept, *graph.outputs, *graph.inputs)}
        #: The values that this graph has defined so far, by the names that they got.
        self.defined: dict[str, Value] = {}
        #: The name of each value that it has defined or read so far.
        self.of: dict[Value, str] = {}

    def is_interface(self, value: Value) -> bool:
        return self._owners.get(value.name) is value

    def define(self, value: Value) -> str:
        name, owner = value.name, self._owners.get(value.name)
        if value.source:
            is_own = owner is None or owner is value
        else:
            is_own = owner is value and self._is_main
        if not is_own or self._sees(name):
            name = self._fresh.like(name or "value")
        self.of[value], self.defined[name] = name, value
        return name

    def _sees(self, name: str) -> bool:
        return name in self.defined or bool(self._outer and self._outer._sees(name))

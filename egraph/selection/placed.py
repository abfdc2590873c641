"""For a target with a fallback: the problem in which each e-class has a version for each home.

The runtime places the ops, by their kernels and by where their operands are. So an e-node and the
homes of its operands settle the home of its result, and which copies it needs.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import product
from math import fsum, prod

from egraph.extract import Problem
from egraph.ir import Value
from egraph.saturation.terms import Term, Terms
from egraph.targets import Target
from egraph.targets.placement import Home, Placement, Step, step

#: An op with more combinations of its operands' homes gets only those in which all prefer one.
_MOST_COMBINATIONS = 64

#: Where a value is. A tuple of results has a home for each.
_Homes = tuple[Home, ...]


class Placed:
    """`given` places the model's ops. `copy_cost` is that of an e-class, to the host or back."""

    def __init__(
        self,
        terms: Terms,
        usable: Sequence[Term],
        unplaced: Problem,
        target: Target,
        given: Placement,
        copy_cost: Callable[[int, bool], float],
    ) -> None:
        self._terms, self._target, self._copy_cost = terms, target, copy_cost
        self._steps: dict[Hashable, Step] = {}
        self._classes: dict[Hashable, int] = {}
        #: For each class of the problem: its e-class, and its homes unless it is a copy or a root.
        self.eclasses: list[int] = []
        self.homes: dict[int, _Homes] = {}
        #: The classes that are copies, and whether each goes to the host.
        self.copies: dict[int, bool] = {}
        #: The homes in which each e-class can be made.
        self._homes: list[list[_Homes]] = [[] for _ in range(terms.class_count)]
        #: For each node: its class, its children, its cost, and the e-node that it is, if any.
        self._nodes: dict[Hashable, tuple[int, tuple[int, ...], float, Term | None]] = {}
        self._pinned = {
            node: taken for node, taken in given.steps.items() if node in terms.lifted.pinned
        }
        self._add_terms(usable, unplaced.node_cost)
        roots = [self._root(eclass, side) for eclass, side in self._reads_from_outside()]
        eclasses, children, costs, self.terms = map(list, zip(*self._nodes.values(), strict=True))
        self.problem = Problem(len(self._classes), eclasses, children, costs, roots)

    def chosen_terms(self, choice: Mapping[int, int]) -> dict[int, Term]:
        """One e-node for each e-class: of several the first, which cannot need the others."""
        needs = {eclass: self.problem.node_children[node] for eclass, node in choice.items()}
        chosen: dict[int, Term] = {}
        for eclass in TopologicalSorter(needs).static_order():
            if term := self.terms[choice[eclass]]:
                chosen.setdefault(term.eclass, term)
        return chosen

    def cost_of_copies(self, choice: Mapping[int, int]) -> float:
        return fsum(
            self.problem.node_cost[node] for node in choice.values() if not self.terms[node]
        )

    def _add_terms(self, usable: Sequence[Term], costs: Sequence[float]) -> None:
        leaves = {
            value: home
            for node, taken in self._pinned.items()
            for value, home in zip(node.results, taken.results, strict=True)
        }
        readers: dict[int, list[int]] = {}
        for number, term in enumerate(usable):
            for child in term.children:
                readers.setdefault(child, []).append(number)
        pending = OrderedDict.fromkeys(n for n, term in enumerate(usable) if not term.children)
        while pending:
            number, _ = pending.popitem(last=False)
            term, known = usable[number], self._homes[usable[number].eclass]
            for homes, children in self._versions(term, leaves):
                eclass = self._class(term.eclass, homes)
                self.homes[eclass] = homes
                self._nodes.setdefault((number, children), (eclass, children, costs[number], term))
                if homes not in known:
                    known.append(homes)
                    pending |= dict.fromkeys(readers.get(term.eclass, ()))

    def _versions(
        self, term: Term, leaves: Mapping[Value | None, Home]
    ) -> Iterator[tuple[_Homes, tuple[int, ...]]]:
        """Each home that the e-node's result can have, with the classes that it then reads."""
        if term.prototype is None and term.children:
            for homes in list(self._homes[term.children[0]]):
                yield (homes[term.result],), (self._class(term.children[0], homes),)
        elif term.prototype is None:
            is_input = term.leaf and not term.leaf.load
            yield (leaves.get(term.leaf, Home.INPUT if is_input else Home.CONSTANT),), ()
        else:
            positions = [at for at, value in enumerate(term.prototype.operands) if value]
            for given in _combinations([self._homes[child] for child in term.children]):
                taken = self._step(term, given)
                copied = {*taken.to_host, *taken.to_device}
                reads = zip(positions, term.children, given, strict=True)
                yield taken.results, tuple(self._read(c, h, at in copied) for at, c, h in reads)

    def _step(self, term: Term, given: Sequence[_Homes]) -> Step:
        terms, prototype = self._terms, term.prototype
        assert prototype
        types = [(terms.dtypes[c], terms.shapes[c]) for c in term.children]
        key = prototype, *types, *given
        if key not in self._steps:
            values, homes = (Value("", *each) for each in types), (home for (home,) in given)
            operands = [value and next(values) for value in prototype.operands]
            node = replace(prototype, operands=operands, results=terms.results_of(term))
            self._steps[key] = step(
                self._target, node, [next(homes) if v else None for v in operands]
            )
        return self._steps[key]

    def _class(self, eclass: int, version: Hashable) -> int:
        number = self._classes.setdefault((eclass, version), len(self._classes))
        if number == len(self.eclasses):
            self.eclasses.append(eclass)
        return number

    def _read(self, eclass: int, homes: _Homes, is_copied: bool) -> int:
        own = self._class(eclass, homes)
        if not is_copied:
            return own
        copy = self._class(eclass, own)
        self.copies[copy] = homes == (Home.DEVICE,)
        self._nodes[copy] = copy, (own,), self._copy_cost(eclass, self.copies[copy]), None
        return copy

    def _reads_from_outside(self) -> Iterator[tuple[int, Home | None]]:
        """What the pinned nodes read and on which side, and the outputs, which can be anywhere."""
        terms = self._terms
        sides: dict[tuple[int, Home | None], None] = {}
        for node, taken in self._pinned.items():
            for at, value in enumerate(node.operands):
                if value:
                    sides[
                        terms.class_of(value), Home.HOST if at in taken.host_reads else Home.DEVICE
                    ] = None
        return iter(sides | dict.fromkeys((terms.class_of(v), None) for v in terms.lifted.roots))

    def _root(self, eclass: int, side: Home | None) -> int:
        root = self._class(eclass, side)
        far = {Home.HOST: [Home.DEVICE], Home.DEVICE: [Home.HOST, Home.SHAPE], None: []}[side]
        for homes in self._homes[eclass]:
            read = self._read(eclass, homes, homes[0] in far)
            self._nodes[root, read, None] = root, (read,), 0.0, None
        return root


def _combinations(options: Sequence[Sequence[_Homes]]) -> list[tuple[_Homes, ...]]:
    if prod(map(len, options)) <= _MOST_COMBINATIONS:
        return list(product(*options))
    return [tuple((h,) if (h,) in each else each[0] for each in options) for h in Home]

"""One e-class: the ways to compute a value, what each costs, and why some are illegal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from egraph.costs.models import CostModel, ENode
from egraph.costs.pricing import Pricer, in_full
from egraph.errors import InputError, did_you_mean
from egraph.extract import producible
from egraph.formats.attributes import attributes_of
from egraph.ir import Graph, Node, Op, Signature, Value
from egraph.report.demands import joined
from egraph.report.formatting import format_cost, format_type, printable
from egraph.report.labels import label_of, op_label
from egraph.saturation.terms import Term
from egraph.selection.problem import TermViews
from egraph.selection.saturated import Saturated
from egraph.targets import Target, Verdict


@dataclass(frozen=True)
class Alternative:
    """One e-node."""

    #: The op with its attributes, or the name of an input or a constant.
    label: str
    #: None where no op runs.
    node: ENode | None
    operands: tuple[EClass, ...]
    #: Of this node alone. None if it is illegal.
    cost: float | None
    #: Why no program can have it, or "".
    illegal: str
    #: Whether the target runs it on its host.
    on_host: bool
    #: Whether the result has it. False throughout for the e-class of a space.
    chosen: bool

    @property
    def call(self) -> str:
        numbers = ", ".join(f"#{operand.number}" for operand in self.operands)
        return f"{self.label} ({numbers})" if numbers else self.label

    @property
    def verdict(self) -> str:
        if self.cost is None:
            return f"illegal: {self.illegal}"
        return f"cost {format_cost(self.cost)}{', on the host' * self.on_host}"


class EClass:
    """Print it, or show it in a notebook. Its operands are e-classes too."""

    def __init__(self, inspector: Inspector, number: int) -> None:
        self._inspector, self.number, terms = inspector, number, inspector.terms
        #: The model's value that it holds, perhaps in another dtype or layout.
        self.name = inspector.views.names[number]
        self.dtype, self.shape = terms.dtypes[number], terms.likely_shapes[number]

    @cached_property
    def alternatives(self) -> list[Alternative]:
        """The chosen one first, then the legal ones by their cost."""
        found = self._inspector.alternatives(self.number)
        return sorted(found, key=lambda each: (not each.chosen, each.cost is None, each.cost or 0))

    @property
    def title(self) -> str:
        if self.number in self._inspector.terms.tuples:
            return f"#{self.number}, the results beside {self.name!r}"
        is_own = self.number in self._inspector.views.origins.values
        name = f"{'' if is_own else 'a form of '}{self.name!r}" if self.name else "new"
        return f"#{self.number} {format_type(self.dtype, self.shape)}, {name}"

    def operands(self) -> list[EClass]:
        """The other e-classes that its alternatives read."""
        read = {each.number: each for node in self.alternatives for each in node.operands}
        return [each for number, each in read.items() if number != self.number]

    def to_svg(self) -> str:
        """A picture of it and its operands."""
        from egraph.report.eclass_picture import draw

        return draw(self)

    _repr_svg_ = to_svg

    def __repr__(self) -> str:
        lines = []
        for eclass in (self, *self.operands()):
            width = max((len(each.call) for each in eclass.alternatives), default=0)
            lines.append(eclass.title)
            lines += [
                f"  {'*' if each.chosen else ' '} {each.call:{width}}  {each.verdict}"
                for each in eclass.alternatives
            ]
        return "\n".join(map(printable, lines))


class Inspector:
    """An e-graph under one target and cost model, and perhaps a program chosen from it."""

    def __init__(
        self, space: Saturated, target: Target, cost: CostModel, graphs: Sequence[Graph] = ()
    ) -> None:
        self._space, self._target, self.terms = space, target, space.terms
        self.views = TermViews(space.terms, space.enodes[target])
        self._price, self._graphs, lifted = Pricer(cost), graphs, space.terms.lifted
        self._pinned: dict[Value | None, Node] = {
            value: node for node in lifted.pinned for value in node.results if value
        }
        self._views_outside = dict(space.enodes[target].nodes(lifted.graphs))
        usable, problem = space.priced(target, self._price)
        self._costs = dict(zip(usable, problem.node_cost, strict=True))
        self._needs = dict(zip(usable, problem.node_children, strict=True))
        self._is_made = producible(problem)
        self._members: dict[int, list[Term]] = defaultdict(list)
        self._readers: dict[int, list[Term]] = defaultdict(list)
        for term in dict.fromkeys([*space.terms.terms, *usable]):
            self._members[term.eclass].append(term)
            for child in term.children:
                self._readers[child].append(term)
        self._classes = {v: space.terms.class_of(v) for v in lifted.numbers}
        self._of_constants = [t for t in space.terms.terms if space.terms.is_constant[t.eclass]]
        self._chosen: set[Term] = set()
        nodes = joined(graphs).nodes
        for node in nodes:
            if self._pinned.keys().isdisjoint(node.results):
                self._find(node)
        read = {value for node in nodes for value in node.reads() if value in self._classes}
        computed = {term.eclass for term in self._chosen}
        for eclass in {self._classes[value] for value in read} - computed:
            self._chosen.update([t for t in self._members[eclass] if not t.children][:1])
        self._nodes = [*joined(lifted.graphs).nodes, *nodes]

    def eclass(self, which: str | Value) -> EClass:
        """By the name of a value, or of the node that gives it. The model's own come first."""
        names = {n.name: n.result for n in reversed(self._nodes) if n.name and any(n.results)}
        names |= {value.name: value for value in reversed(self._classes)}
        value = which if isinstance(which, Value) else names.get(which)
        if value in self._classes:
            return EClass(self, self._classes[value])
        name = which.name if isinstance(which, Value) else which
        written = joined(self._space.program.graphs).nodes
        if value or any(v and v.name == name for n in written for v in (*n.operands, *n.results)):
            raise InputError(
                f"{name!r} is not in the e-graph: nothing needs it, it was folded or merged before "
                "saturation, or no rule can change it. `keep=` holds on to a value."
            )
        raise InputError(f"no value is called {name!r}.{did_you_mean(str(name), names)}")

    def alternatives(self, eclass: int) -> Iterator[Alternative]:
        for term in self._members[eclass]:
            if pinned := self._pinned.get(term.leaf):
                yield self._outside(pinned)
                continue
            illegal, own = self._fault(term), term.prototype
            yield Alternative(
                label=label_of(term, self.views),
                node=self.views.in_full(term) if own else None,
                operands=tuple(EClass(self, child) for child in term.children),
                cost=None if illegal else self._costs[term],
                illegal=illegal,
                on_host=bool(own and self._is_on_host(own.op, self.terms.signature_of(term))),
                chosen=term in self._chosen,
            )

    def _outside(self, node: Node) -> Alternative:
        """A leaf that stands for the result of an op outside the e-graph."""
        view = self._views_outside[node]
        return Alternative(
            label=f"{op_label(node, view.dtype)}, left as it is",
            node=in_full(view, node),
            operands=tuple(EClass(self, self._classes[value]) for value in node.reads()),
            cost=self._price(view, node),
            illegal="",
            on_host=self._is_on_host(node.op, node.signature),
            chosen=bool(self._graphs),
        )

    def _is_on_host(self, op: Op, signature: Signature) -> bool:
        return bool(self._target.host) and not self._target.has_kernel(op, signature)

    def _fault(self, term: Term) -> str:
        if term in self._costs:
            lacking = [child for child in self._needs[term] if not self._is_made[child]]
            return f"Its operand #{lacking[0]} has no legal form." if lacking else ""
        if term.eclass in term.children:
            return "It reads its own result."
        if term.prototype is None:
            return f"The target cannot hold a constant of {self.terms.dtypes[term.eclass]}."
        target, use = self._target, (term.prototype.op, self.terms.signature_of(term))
        if self.terms.lifted.support.permits(target, *use):
            return "The cost model rules it out."
        if target.judge(*use) is Verdict.ILLEGAL:
            return f"No kernel for {use[1]}. {target.alternatives(*use)}"
        return f"The target does not say that it has {use[1]}, and the model does not use it."

    def _find(self, node: Node) -> None:
        """Note the e-node that a node of the program is. A folded constant has no class yet."""
        reads = node.reads()
        known = [self._classes.get(value) for value in reads]
        readers = (self._readers[eclass] for eclass in known if eclass is not None)
        for term in min(readers, key=len, default=self._of_constants):
            if self._is(term, node) and all(
                self.terms.dtypes[child] is value.dtype if own is None else child == own
                for child, own, value in zip(term.children, known, reads, strict=True)
            ):
                made = [term]
                if term.eclass in self.terms.tuples:
                    made = self._readers[term.eclass]
                self._chosen.update([term, *made])
                self._classes |= dict(zip(reads, term.children, strict=True))
                self._classes |= {v: t.eclass for t in made if (v := node.results[t.result])}
                return

    def _is(self, term: Term, node: Node) -> bool:
        own = term.prototype
        if own is None or len(term.children) != len(node.reads()):
            return False
        results, known = self.terms.results_of(term), self._classes.get(node.result, term.eclass)
        if known != term.eclass and term.eclass not in self.terms.tuples:
            return False
        if [v and v.dtype for v in results] != [v and v.dtype for v in node.results]:
            return False
        if not self.terms.is_move(term):
            return own.op.name == node.op.name and attributes_of(own) == attributes_of(node)
        # A format has several ops for each of these.
        return (
            own.op.kind is node.op.kind
            and own.attributes.get("perm") == node.attributes.get("perm")
            and (
                node.result in self._classes or self.terms.shapes[term.eclass] == node.result.shape
            )
        )

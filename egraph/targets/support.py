"""Which uses of an op the optimizer may write, for one target or several."""

from collections.abc import Collection, Sequence
from enum import Flag, auto

from egraph.ir import DType, Graph, Node, Op, Role, Signature, walk
from egraph.targets import Target, Verdict
from egraph.targets.runtime_patterns import in_patterns
from egraph.targets.widening import around_widened


class Leaving(Flag):
    """What is left as it is, for the runtime to make of it what it did before."""

    NOTHING = 0
    #: In a model that runs as it is, the patterns that the runtime's optimizer rewrites.
    PATTERNS = auto()
    #: The ops that the runtime widens by itself, and those around them.
    WIDENED = auto()
    #: Every op that the runtime lacks.
    ILLEGAL = auto()


class Support:
    """What a target cannot judge is allowed only as the model has it, or if it just moves data."""

    def __init__(
        self,
        targets: Sequence[Target],
        graphs: Sequence[Graph],
        leaving: Leaving = Leaving.NOTHING,
    ) -> None:
        self.targets, self.leaving = targets, leaving
        self.has_fallback = any(target.host for target in targets)
        self.signatures = {node: node.signature for graph in walk(graphs) for node in graph.nodes}
        uses = {(node.op, signature) for node, signature in self.signatures.items()}
        self._written = {_use(*use) for use in uses}
        illegal = {
            use for use in uses if any(target.judge(*use) is Verdict.ILLEGAL for target in targets)
        }
        unstorable = {dtype for target in targets for dtype in target.unstorable}
        #: The nodes that some target cannot run as they are.
        self.lacking = {
            node: signature
            for node, signature in (self.signatures.items() if illegal or unstorable else ())
            if (node.op, signature) in illegal or _has_constant_index(node, unstorable)
        }
        #: The nodes that stay as they are, and those that stay in their layout.
        self.left_to_runtime: set[Node] = set()
        self.fixed_layout: set[Node] = set()
        self.leaves_widened_ops = False
        if leaving:
            self._leave(graphs)

    def _leave(self, graphs: Sequence[Graph]) -> None:
        left, lacking = self.left_to_runtime, self.lacking
        widened = {
            node
            for node, signature in (lacking.items() if Leaving.WIDENED in self.leaving else ())
            if all(target.runs(node.op, signature) for target in self.targets)
            and any(target.runtime_widens(node.op, signature) for target in self.targets)
        }
        self.leaves_widened_ops = bool(widened)
        for graph in walk(graphs) if widened else ():
            # In every graph, as the runtime inlines functions.
            left |= around_widened(graph, widened.intersection(graph.nodes), self.targets)
        if Leaving.ILLEGAL in self.leaving:
            left.update(lacking)
        else:
            left -= lacking.keys() - widened
        self.lacking = {node: own for node, own in lacking.items() if node not in left}
        for graph in walk(graphs) if Leaving.PATTERNS in self.leaving and not self.lacking else ():
            fixed, moved = in_patterns(graph, self.targets, left)
            left |= fixed
            self.fixed_layout |= moved

    def is_illegal(self, node: Node) -> bool:
        if node in self.signatures:
            return node in self.lacking
        return not self.all_permit(node.op, node.signature)

    def lacks(self, node: Node) -> bool:
        """Whether some target has no kernel for the node, or only its host has."""
        is_illegal = self.is_illegal(node)
        return is_illegal or (self.has_fallback and self.falls_back(node.op, node.signature))

    def falls_back(self, op: Op, signature: Signature) -> bool:
        """Whether some target would run it on its host."""
        return any(target.host and not target.has_kernel(op, signature) for target in self.targets)

    def permits(self, target: Target, op: Op, signature: Signature) -> bool:
        verdict = target.judge(op, signature)
        if verdict is Verdict.ILLEGAL:
            return False
        if _use(op, signature) in self._written:
            return True
        return (verdict is Verdict.LEGAL or op.kind.role is Role.LAYOUT) and op.admits(signature)

    def any_permits(self, op: Op, signature: Signature) -> bool:
        return any(self.permits(target, op, signature) for target in self.targets)

    def all_permit(self, op: Op, signature: Signature) -> bool:
        return all(self.permits(target, op, signature) for target in self.targets)

    def may_replace(self, target: Target, node: Node, signature: Signature) -> bool:
        """Whether `target` runs the node's op so, and no other loses what it could run before."""
        return self.permits(target, node.op, signature) and not any(
            other.judge(node.op, signature) is Verdict.ILLEGAL
            for other in self.targets
            if other.judge(node.op, node.signature) is not Verdict.ILLEGAL
        )


def cast_signature(source: DType, target: DType) -> Signature:
    return Signature((source,), (target,))


def _has_constant_index(node: Node, dtypes: Collection[DType]) -> bool:
    """A target judges another format's op by its data alone, but must still hold its indices."""
    return node.op.kind.role is Role.LAYOUT and any(
        value.dtype is not node.result.dtype for value in node.held_constants(dtypes)
    )


def _use(op: Op, signature: Signature) -> object:
    # A format may write a cast in several ways, and the e-graph has only one.
    if op.kind.role is Role.CAST:
        return signature.operands[0], signature.results[0]
    return op, signature

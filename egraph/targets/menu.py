"""Which uses of an op the optimizer may write, for one target or several."""

from collections.abc import Collection, Iterable, Sequence

from egraph.ir import DType, Graph, Node, Op, Role, Signature, walk
from egraph.targets import Target, Verdict


class Menu:
    """What a target cannot judge is allowed only as the model has it, or if it just moves data."""

    def __init__(
        self, targets: Sequence[Target], graphs: Iterable[Graph], earlier: "Menu | None" = None
    ) -> None:
        """`earlier` is the menu of the model itself, if castopt has added nodes to `graphs`."""
        self.targets = targets
        self.signatures = {node: node.signature for graph in walk(graphs) for node in graph.nodes}
        uses = {(node.op, signature) for node, signature in self.signatures.items()}
        self._written: set[object] = earlier._written if earlier else {_use(*use) for use in uses}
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
    # A format may spell a cast in several ways, and the e-graph has only one.
    if op.kind.role is Role.CAST:
        return signature.operands[0], signature.results[0]
    return op, signature

"""What to call an e-node."""

from egraph.formats.attributes import attributes_of
from egraph.ir import Node, Role
from egraph.saturation.terms import Term
from egraph.selection.problem import TermViews

_LONGEST_ATTRIBUTE = 32


def label_of(term: Term, views: TermViews) -> str:
    if term.prototype:
        return op_label(views.node(term), views.tensors[term.eclass].dtype)
    if term.children:
        return f"result {term.result}"
    if term.leaf is None:
        return "stored constant"
    return f"constant {term.leaf.name}" if term.leaf.load else term.leaf.name


def op_label(node: Node, dtype: str) -> str:
    """The op and its attributes. `dtype` is that of its result."""
    if node.op.kind.role is Role.CAST:
        return f"{node.op.name} to {dtype}"
    texts = {
        name: f"[{','.join(map(str, value))}]" if isinstance(value, tuple) else str(value)
        for name, value in attributes_of(node).items()
    }
    settings = (f"{n}={t if len(t) <= _LONGEST_ATTRIBUTE else '...'}" for n, t in texts.items())
    return " ".join([node.op.name, *settings])

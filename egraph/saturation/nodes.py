"""Terms of the rule language as nodes of a model's format."""

from collections.abc import Sequence
from typing import Any

from egraph.ir import Node, Program, Value
from egraph.ir.edit import new_node, version_of
from egraph.rules import terms
from egraph.rules.terms import NewOp, NotApplicableError, Tensor

#: The egglog constructor of each term that takes one tensor, and the sort of its other argument.
UNARY = {
    terms.casted: ("Cast", "Conversion"),
    terms.transposed: ("Transpose", "Permutation"),
    terms.reshaped: ("Reshape", "Shape"),
}


def node_of(program: Program, term: Tensor, operands: Sequence[Value]) -> Node:
    """The outermost op of a term, on these values."""
    head, result = term.arguments[0], Value("", term.dtype, term.shape)
    if term.function in UNARY:
        return unary_node(program, UNARY[term.function][0], head, operands[0], result)
    if isinstance(head, NewOp):
        return _new_node(program, head, operands, result)
    present, results = iter(operands), list(head.node.results)
    results[head.index] = result
    return version_of(head.node, [value and next(present) for value in head.node.operands], results)


def unary_node(
    program: Program, constructor: str, head: Any, operand: Value, result: Value
) -> Node:
    attributes: dict[str, Any]
    if constructor == "Cast":
        attributes = {"mode": head.mode(program.cast_mode)}
    elif constructor == "Transpose":
        attributes = {"perm": head}
    else:
        attributes = {"shape": tuple(size if isinstance(size, int) else -1 for size in head)}
    return new_node(program, constructor.lower(), [operand], result, None, attributes)


def _new_node(program: Program, new: NewOp, operands: Sequence[Value], result: Value) -> Node:
    if new.meaning:
        op = program.custom_op(new.name)
        attributes = {"nonstandard": True, "settings": new.attributes}
    else:
        attributes = dict(new.attributes)
        op = program.op_for(new.name, operands, result, attributes)
    if op is None:
        types = ", ".join(f"{value.dtype}{list(value.shape or '?')}" for value in operands)
        settings = "".join(f", {name}={value}" for name, value in new.attributes)
        raise NotApplicableError(f"this model's format cannot write {new.name}({types}{settings})")
    return Node(op, operands, [result], attributes, fingerprint=new.meaning)

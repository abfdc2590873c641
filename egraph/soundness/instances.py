"""Small graphs that a rule's left side matches, made from the pattern itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from egraph import formats
from egraph.formats.onnx.builder import GraphBuilder
from egraph.ir import DType, Graph, Node, Program, Shape, Value
from egraph.ir.inference import TermTypeError
from egraph.rules import terms
from egraph.rules.expressions import substitute, variables_in
from egraph.rules.language import Rule
from egraph.rules.terms import Elements, NotApplicableError, Tensor
from egraph.saturation.nodes import node_of

_DTYPES = (DType.F32, DType.F16, DType.BF16, DType.I32, DType.I8, DType.U8, DType.BOOL)
#: For each operand in turn, so that some instances broadcast and some are products of matrices.
_SHAPES: Sequence[Sequence[Shape]] = (
    [(8, 8)],
    [(4, 4, 4)],
    [(8, 8), (1, 8), (8, 1)],
    [(5, 7), (3, 5)],
    [(5, 7), (7, 3)],
)


def instances_of(rules: Sequence[Rule]) -> list[Program]:
    """One program with each well-typed instance, if the patterns name all their ops."""
    builder = GraphBuilder()
    program = formats.read(builder.build(y=builder.input("x", "f32", [1])))
    inputs: list[Value] = []
    nodes: list[Node] = []
    for rule, dtype, shapes in product(rules, _DTYPES, _SHAPES):
        leaves = list(dict.fromkeys(_leaves(rule.left)))
        values = {
            x.arguments[0]: Value(f"{x.arguments[0]}{len(inputs)}", dtype, shapes[at % len(shapes)])
            for at, x in enumerate(leaves)
        }
        typed: dict[Any, Tensor] = {
            x: terms.matched(name, Elements.of(dtype), value.shape)
            for x, (name, value) in zip(leaves, values.items(), strict=True)
        }
        with suppress(NotApplicableError, TermTypeError):
            term, made = substitute(rule.left, typed), list[Node]()
            if not variables_in(term):
                add_nodes(program, term, values, made)
                if all(node.op.admits(node.signature) for node in made):
                    inputs += values.values()
                    nodes += made
    program.graphs = [Graph(inputs, nodes, [node.result for node in nodes])]
    return [program] if nodes else []


def _leaves(term: Any) -> Iterator[Tensor]:
    if isinstance(term, Tensor) and term.function is terms.matched:
        yield term
    elif isinstance(term, Tensor):
        for argument in term.arguments:
            yield from _leaves(argument)


def add_nodes(program: Program, term: Tensor, inputs: dict[str, Value], nodes: list[Node]) -> Value:
    head, *operands = term.arguments
    if term.function is terms.matched:
        return inputs[head]
    if term.function is terms.stored:
        return head  # type: ignore[no-any-return]
    nodes.append(node_of(program, term, [add_nodes(program, x, inputs, nodes) for x in operands]))
    return nodes[-1].result

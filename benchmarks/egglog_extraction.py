"""egglog's own extractor, which minimizes tree cost, on one of our extraction problems."""

from collections import defaultdict
from collections.abc import Iterable
from math import fsum, inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from egglog import bindings

from egraph.extract import InfeasibleError, Problem, Solution

# egglog's built-in costs have 64 bits, which the tree cost of a deep network overflows. Python's
# integers do not, and at this scale they keep a cost's fraction too.
_SCALE = 2**32


def extract(problem: Problem) -> Solution:
    """An `extractor=` for `egraph.optimize`. It proves nothing."""
    costs = {
        node: round(cost * _SCALE) for node, cost in enumerate(problem.node_cost) if cost < inf
    }
    egraph = _loaded(problem, costs)
    # egglog 13's stubs take no built-in number for a cost.
    model: bindings.CostModel[Any, int] = bindings.CostModel(
        lambda _, own, children: own + sum(children),
        lambda _, operands: costs[egraph.value_to_i64(operands[0])],
        lambda _, __, elements: sum(elements),
        lambda _, __: 0,
    )
    extractor, terms = bindings.Extractor(["Term"], egraph, model), bindings.TermDag()
    span = bindings.PanicSpan()
    for root in problem.roots:
        name = bindings.Call(span, "Class", [bindings.Lit(span, bindings.Int(root))])
        sort, value = egraph.eval_expr(name)
        try:
            extractor.extract_best(egraph, terms, value, sort)
        except ValueError:
            raise InfeasibleError from None
    # The only literals in a term are the numbers of its nodes.
    literals = (terms.get(index) for index in range(terms.size()))
    nodes = [
        term.value.value
        for term in literals
        if isinstance(term, bindings.TermLit) and isinstance(term.value, bindings.Int)
    ]
    choice = {problem.node_class[node]: node for node in nodes}
    return Solution(choice, fsum(problem.node_cost[node] for node in nodes), -inf, optimal=False)


def _loaded(problem: Problem, nodes: Iterable[int]) -> bindings.EGraph:
    """A node is a constructor for its arity, applied to its number and to its children."""
    rows = defaultdict(list)
    for node in nodes:
        children = problem.node_children[node]
        rows[len(children)].append((problem.node_class[node], node, *children))
    egraph = bindings.EGraph()

    def run(text: str) -> None:
        egraph.run_program(*egraph.parse_program(text))

    run("(sort Term) (constructor Class (i64) Term :unextractable)")
    # Rows go in through files, since egglog 13 takes most of a megabyte for each command.
    with TemporaryDirectory() as folder:
        for arity, table in rows.items():
            path, names = Path(folder, str(arity)), [f"child{at}" for at in range(arity)]
            path.write_text("".join("\t".join(map(str, row)) + "\n" for row in table))
            classes = " ".join(f"(Class {name})" for name in names)
            run(f"""
                (constructor Node{arity} (i64{" Term" * arity}) Term)
                (relation row{arity} (i64 i64{" i64" * arity}))
                (input row{arity} "{path}")
                (rule ((row{arity} owner node {" ".join(names)}))
                      ((union (Class owner) (Node{arity} node {classes}))))""")
    run("(run 1)")
    return egraph

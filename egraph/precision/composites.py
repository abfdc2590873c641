"""The ops that exporters write out as several, and that runtimes fuse again.

A cast in the middle of one leaves the runtime with a kernel for each part.
"""

from collections.abc import Iterator, Mapping

from egraph.ir import Graph, Node, Value, walk
from egraph.ir.edit import readers_of

#: A cast between a norm and its scale is fused too.
_CHAINS = {
    "layer norm": "reduce_mean sub pow reduce_mean add sqrt div",
    "GELU": "div erf add mul mul",
    "tanh GELU": "pow mul add mul tanh add mul",
}


def composites(graph: Graph) -> Iterator[tuple[str, list[Node]]]:
    """The name and the ops of each."""
    for each in walk([graph]):
        readers = readers_of(each)
        for name, text in _CHAINS.items():
            yield from ((name, chain) for chain in chains_of(each, text, readers))


def chains_of(graph: Graph, text: str, readers: Mapping[Value, list[Node]]) -> list[list[Node]]:
    """The ops of these kinds of which each reads the one before. `a|b` is either kind."""
    first, *rest = (word.split("|") for word in text.split())
    chains = [[node] for node in graph.nodes if node.op.kind.name in first]
    for kinds in rest:
        chains = [
            [*chain, node]
            for chain in chains
            for node in readers.get(chain[-1].result, ())
            if node.op.kind.name in kinds
        ]
    return chains

"""The ops that exporters write out as several, and that runtimes fuse again.

A cast in the middle of one leaves the runtime with a kernel for each part.
"""

from collections.abc import Iterator

from egraph.ir import Graph, Node, walk
from egraph.ir.edit import readers_of

#: Each op reads the result of the one before. A cast between a norm and its scale is fused too.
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
            first, *kinds = text.split()
            chains = [[node] for node in each.nodes if node.op.kind.name == first]
            for kind in kinds:
                chains = [
                    [*chain, node]
                    for chain in chains
                    for node in readers.get(chain[-1].result, ())
                    if node.op.kind.name == kind
                ]
            yield from ((name, chain) for chain in chains)

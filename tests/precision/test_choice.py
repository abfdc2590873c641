"""The linear program finds what trying every choice finds."""

from itertools import product

import numpy as np
import pytest

import egraph
from egraph import formats, targets
from egraph.costs.models import traffic
from egraph.costs.pricing import ENodeBuilder, Pricer
from egraph.ir import DType
from egraph.ir.sizes import Sizes
from egraph.precision.choice import Chooser
from egraph.precision.retyping import with_dtypes
from egraph.precision.webs import webs_of
from tests.precision.models import normal


def random_model(random):
    graph = egraph.GraphBuilder(20)
    values = [graph.input("x", "f32", [64, 64])]
    for seed in range(6):
        x, y = values[-1], values[random.integers(len(values))]
        weight = graph.constant(normal(x.shape[1], 64, seed=seed), "f32")
        steps = [x + y, x.op("Tanh"), x @ weight, x.op("ReduceSum", [1]) * y]
        values.append(steps[random.integers(len(steps))])
    model = graph.build(y=values[-1])
    return egraph.optimize(model, "any").model


@pytest.mark.parametrize("seed", range(12))
def test_no_choice_of_narrow_ops_is_cheaper(seed):
    random = np.random.default_rng(seed)
    program, target = formats.read(random_model(random)), targets.load("any")
    (graph,) = program.graphs
    enodes, price = ENodeBuilder(target, Sizes([graph])), Pricer(traffic)
    webs = webs_of(graph, DType.F16)
    barred = {web for web in webs if random.random() < 0.1}
    chooser = Chooser(program, graph, webs, DType.F16, target, enodes, price)

    def cost(narrow):
        rounded = {value for node in narrow for value in (*node.reads(), *node.results)}
        if any(rounded.intersection(web.values) for web in barred):
            return np.inf
        dtypes = {value: DType.F16 for value in rounded if value.dtype is DType.F32}
        signatures = {node: chooser.kernels[node] for node in narrow}
        return price.total(enodes.nodes([with_dtypes(program, graph, signatures, dtypes)]))

    subsets = product(*([(), (node,)] for node in chooser.kernels))
    choice = chooser.choose(barred)
    assert cost(choice.narrow) == min(cost(sum(subset, ())) for subset in subsets)
    assert cost(choice.narrow) == cost(()) - choice.saving

"""E-graphs shaped like those of tensor programs: a class for each tensor in each dtype."""

import random
from itertools import permutations
from math import inf

from tests.extract.oracle import problem_of


class Network:
    """Ops of one kind have the same costs, and each is legal in only some dtypes."""

    def __init__(self, dtypes, seed=0):
        self.dtypes = range(dtypes)
        self.rng = random.Random(seed)
        self.nodes = []
        self.classes = 0
        self.costs = {}

    def op(self, kind, *operands):
        if kind not in self.costs:
            self.costs[kind] = self._draw_costs()
        costs, cast = self.costs[kind]
        first = self.classes
        self.classes += len(self.dtypes)
        for v in self.dtypes:
            self.nodes.append((first + v, tuple(operand + v for operand in operands), costs[v]))
        self.nodes += [(first + a, (first + b,), cast) for a, b in permutations(self.dtypes, 2)]
        return first

    def _draw_costs(self):
        rng = self.rng
        size = rng.choice([1, 64, 4096])
        costs = [rng.choice([inf, size * rng.randint(4, 12), size * 8]) for _ in self.dtypes]
        costs[rng.choice(self.dtypes)] = size * rng.randint(4, 12)
        return costs, size * 3 + 1

    def problem(self, *outputs):
        return problem_of(self.nodes, outputs)


def chain(net, size):
    x = net.op("input")
    for step in range(size):
        x = net.op(step % 7, x)
    return net.problem(x)


def transformer(net, size):
    x, mask, cos, sin = (net.op(name) for name in ("input", "mask", "cos", "sin"))

    def linear(name, y):
        return net.op(name, y, net.op("weight"))

    def rotate(y):
        return net.op("add", net.op("mul", y, cos), net.op("mul", net.op("flip", y), sin))

    for _ in range(size):
        y = net.op("norm", x)
        scores = net.op("matmul", rotate(linear("q", y)), rotate(linear("k", y)))
        weights = net.op("softmax", net.op("masked", scores, mask))
        x = net.op("add", x, linear("out", net.op("matmul", weights, linear("v", y))))
        y = net.op("norm", x)
        gated = net.op("mul", net.op("silu", linear("gate", y)), linear("up", y))
        x = net.op("add", x, linear("down", gated))
    return net.problem(x)


def u_net(net, size):
    skips = [net.op("input")]
    for _ in range(size):
        skips.append(net.op("down", net.op("conv", skips[-1])))
    x = skips.pop()
    for skip in reversed(skips):
        x = net.op("conv", net.op("concat", net.op("up", x), skip))
    return net.problem(x)


def wide_concat(net, size):
    x = net.op("input")
    return net.problem(net.op("concat", *(net.op(branch % 5, x) for branch in range(size))))


def dense_net(net, size):
    features = [net.op("input")]
    for _ in range(size):
        features.append(net.op("conv", net.op("relu", net.op("concat", *features))))
    return net.problem(features[-1])

from itertools import combinations

import numpy as np

import egraph
from egraph.ir.changes import changes_between, with_changes
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.tosa.mlir_tools import read
from tests.formats.tosa.models import function

SWAP = "{perms = array<i32: 1, 0>} -> i32[4,4]"


def test_any_subset_of_the_changes_computes_the_same():
    program = read(
        function(
            "%x: i32[4,4]",
            *(f"%a = transpose %x {SWAP}", "%b = abs %a -> i32[4,4]", f"%c = transpose %b {SWAP}"),
            "%d = reduce_sum %c {axis = 0 : i32} -> i32[1,4]",
            "%e = add %d, %x -> i32[4,4]",
            *("%f = clz %e -> i32[4,4]", "%g = clz %e -> i32[4,4]", "%h = add %f, %g -> i32[4,4]"),
            *(f"%i = transpose %x {SWAP}", "%j = identity %x -> i32[4,4]"),
            "%h, %i, %j",
        )
    )
    (before,), (after,) = program.graphs, egraph.optimize(program, "any").graphs
    changes, x = changes_between(before, after), [np.arange(-8, 8, dtype=np.int32).reshape(4, 4)]
    assert len(changes) >= 3
    expected, sizes = evaluate_graph(before, x, (), program), set()
    for count in range(len(changes) + 1):
        for chosen in combinations(changes, count):
            mixed = with_changes(before, after, {node for change in chosen for node in change})
            (written,) = (again := read(program.build([mixed]))).graphs
            assert np.array_equal(evaluate_graph(written, x, (), again), expected)
            sizes.add(len(mixed.nodes))
    assert (min(sizes), max(sizes)) == (len(after.nodes), len(before.nodes))

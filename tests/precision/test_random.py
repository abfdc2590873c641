"""Random graphs: whatever is written is well typed, and errs no more than it may."""

from collections import Counter
from random import Random

import numpy as np
import onnx

import egraph
from egraph.precision.rounding import relative_error
from tests.oracle import UndefinedError, is_float, run_exactly
from tests.random_graphs.cases import MOST_STEPS, dtypes_of, random_case

_DTYPES = (*["f32"] * 12, "f64", "i32", "i64", "u8", "bool")


def eager(node):
    """Casts are all but free, so that all is rounded that may be."""
    return 1 if node.kind == "cast" or node.data_dtype != "f32" else 100


def outcome(seed):
    random = Random(seed)
    case = random_case(random, random.randint(1, MOST_STEPS), _DTYPES)
    feeds = next(case.feeds())
    generator = np.random.default_rng(seed)
    for name, x in feeds.items():
        feeds[name] = generator.normal(size=x.shape).astype(x.dtype) if is_float(x.dtype) else x
    try:
        expected = run_exactly(case.model, feeds, strict=True)
    except UndefinedError:
        return "undefined"
    precision, tolerance = random.choice([("f16", 2e-3), ("f16", 1e-2), ("bf16", 1e-2)])
    result = egraph.optimize(
        case.model, cost=eager, precision=precision, inputs=feeds, tolerance=tolerance
    )
    onnx.checker.check_model(result.model, full_check=True)
    assert result.model.graph.input == case.model.graph.input
    found = run_exactly(result.model, feeds)
    assert [x.dtype for x in found] == [x.dtype for x in expected]
    # A model's own roundings are chosen anew, so its answer is not the one that is aimed at.
    if {*dtypes_of(case.model).values()}.isdisjoint(["f16", "bf16"]):
        assert relative_error(found, expected) <= tolerance, seed
    return "rounded" if result.precision.rounded_values else "wide"


def test_a_short_run():
    tally = Counter(map(outcome, range(120)))
    assert tally["rounded"] > 40

"""On any function, the result is valid TOSA and has the same bits."""

from collections import Counter

import numpy as np
import pytest

import egraph
from egraph.errors import NoLegalProgramError
from egraph.formats.tosa.lowering import lower_casts
from egraph.ir import NotEvaluableError
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.tosa.mlir_tools import read, run, same_bits, validate
from tests.formats.tosa.random_functions import random_function
from tests.random_graphs.numbers import STYLES, random_array

TARGET = "TOSA-1.0+INT+FP+bf16"
#: One function in this many also runs under `mlir-runner`, which is slow to start.
COMPILED = 8


def evaluated(program, inputs):
    return evaluate_graph(program.graphs[0], inputs, [], program)


def compiled(program, inputs):
    """MLIR's own lowering lacks some casts."""
    return run("".join(lower_casts(program.document)), inputs)


def outcome(seed):
    text = random_function(seed)
    before = read(text)
    try:
        output = egraph.optimize(before, target=TARGET).model
    except NoLegalProgramError:
        with pytest.raises(AssertionError, match="error"):
            validate(text, TARGET)
        return "refused"
    validate(output, TARGET)
    if output == text:
        return "unchanged"
    after, generator, (x,) = read(output), np.random.default_rng(seed), before.graphs[0].inputs
    defined = []
    for style in STYLES:
        inputs = [random_array(generator, numpy_dtype(x.dtype), x.shape, style)]
        try:
            expected = evaluated(before, inputs)
        except NotEvaluableError:
            continue
        assert all(map(same_bits, evaluated(after, inputs), expected)), (seed, style)
        defined.append(inputs)
    if not defined or seed % COMPILED:
        return "evaluated" if defined else "undefined"
    assert all(map(same_bits, compiled(after, defined[0]), compiled(before, defined[0]))), seed
    return "compiled"


@pytest.mark.parametrize("count", [64, pytest.param(2000, marks=pytest.mark.slow)])
def test_results_are_valid_and_have_the_same_bits(count):
    tally = Counter(map(outcome, range(count)))
    print(dict(tally))
    assert tally["evaluated"] > count / 2
    assert tally["compiled"] > count / COMPILED / 2

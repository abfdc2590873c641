"""With the default options, a graph that ONNX Runtime ran still loads and gives the same bits."""

import os
from collections import Counter
from random import Random

import pytest
from loky import BrokenProcessPool, get_reusable_executor

import egraph
from tests.oracle import UndefinedError, run_exactly, same_bits
from tests.random_graphs.builder import DTYPES
from tests.random_graphs.cases import MOST_STEPS, random_case
from tests.support import ORT, runtime_session

# Mostly those that the runtime has kernels for, or few graphs would run to begin with.
_RUNNABLE = (*("f16", "f32") * 6, *("f64", "i32", "i64") * 3, "i8", "u8", "bool", *DTYPES)


def case_of(seed):
    random = Random(seed)
    return random_case(random, random.randint(1, MOST_STEPS), _RUNNABLE)


def is_defined(model, feeds):
    try:
        run_exactly(model, feeds, strict=True)
    except UndefinedError:
        return False
    return True


def outcome(model, trials, target):
    try:
        run = runtime_session(model)
        trials = [feeds for feeds in trials if is_defined(model, feeds)]
        expected = list(map(run, trials))
    except Exception:  # The runtime's errors share no other base.
        return "did not run"
    if not trials:
        return "did not run"
    result = egraph.optimize(model, target)
    if not result.changed:
        return "unchanged"
    actual = list(map(runtime_session(result.model), trials))
    return "rewritten" if same_bits(actual, expected) else "different"


def outcome_at(seed):
    """Every other graph names no target."""
    case = case_of(seed)
    return outcome(case.model, case.feeds(), ORT if seed % 2 else None)


def outcome_apart(seed):
    """The runtime crashes on one input graph in a few thousand, so this runs in another process."""
    try:
        return get_reusable_executor(1).submit(outcome_at, seed).result()
    except BrokenProcessPool:
        try:
            get_reusable_executor(1).submit(run_input, seed).result()
        except BrokenProcessPool:
            return "did not run"
        return "different"


def run_input(seed):
    case = case_of(seed)
    run = runtime_session(case.model)
    for feeds in case.feeds():
        if is_defined(case.model, feeds):
            run(feeds)


def run(count, seed, outcome_of):
    """Until `count` graphs have run."""
    tally, wrong = Counter(), []
    while tally.total() - tally["did not run"] < count:
        found = outcome_of(seed := seed + 1)
        tally[found] += 1
        wrong += [seed] * (found == "different")
    print(dict(tally))
    assert wrong == []
    assert tally["rewritten"] > count / 4


def test_a_short_run():
    run(300, 0, outcome_at)


@pytest.mark.slow
def test_a_long_run():
    seed = int(os.environ.get("CASTOPT_SEED", 1))
    run(int(os.environ.get("CASTOPT_GRAPHS", 5000)), 10**6 * seed, outcome_apart)


@pytest.mark.parametrize(
    "seed",
    [387, 433, 1394, 1750, 3807, 7863, 9426, 10881, 15549, 16383, 16867, 2006035, 3003875, 3007773,
     3014372, 4002634, 4017940, 5004357, 24000083, 42000796, 44002991,
     45002154, 54000765, 55001419],
)  # fmt: skip
def test_a_graph_that_meets_one_of_the_runtimes_own_rewrites(seed):
    assert outcome_at(seed) in ("unchanged", "rewritten")

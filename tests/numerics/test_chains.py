import math
from itertools import product

import numpy as np
import pytest

from egraph.ir import NUMERIC, DType
from egraph.ir.dtypes import ONNX_CAST, ONNX_SATURATING_CAST, TOSA_CAST
from egraph.numerics.chains import after_cast, chain_is_direct, changed_value, is_settled, keeps
from egraph.numerics.values import ValueSet
from tests.numerics.brute_force import MODES, READINGS, as_f64, outcome, pool, same, trial_sets

INF, NAN = math.inf, math.nan
ONNX, SATURATING, TOSA = ONNX_CAST, ONNX_SATURATING_CAST, TOSA_CAST
each_source = pytest.mark.parametrize("source", NUMERIC, ids=str)


def unchanged(array, results):
    """Python's own comparison settles what f64 is too coarse for."""
    equal = same(as_f64(array), as_f64(results))
    large = equal & (abs(as_f64(array)) >= 2**53)
    pairs = zip(array[large].tolist(), results[large].tolist(), strict=True)
    equal[large] = [before == after for before, after in pairs]
    return equal


def check_casts(source, set_count, exhaustive_bits):
    array = pool(source, exhaustive_bits)
    for target, mode in product(NUMERIC, MODES):
        outcomes = [outcome(array, source, target, mode, reading) for reading in READINGS]
        (a, a_undefined), (b, b_undefined) = outcomes
        settled = same(a, b) & ~a_undefined & ~b_undefined
        kept = settled & unchanged(array, a)
        for values, members in trial_sets(source, set_count, exhaustive_bits):
            cast = values, source, target, mode
            assert not keeps(*cast) or kept[members].all(), cast
            assert not is_settled(*cast) or settled[members].all(), cast
            promised = after_cast(*cast)
            assert promised.fits(target), cast
            if (a_undefined | b_undefined)[members].any():
                assert promised == ValueSet.of(target), cast
            elif promised != ValueSet.of(target):
                results = np.concatenate([a[members], b[members]])
                assert ValueSet.of_array(results, target) <= promised, cast


def check_chains(source, set_count, exhaustive_bits, mode_pairs):
    array, trials = pool(source, exhaustive_bits), trial_sets(source, set_count, exhaustive_bits)
    single = {cast: outcome(array, source, *cast) for cast in product(NUMERIC, MODES, READINGS)}
    proofs = 0
    for middle, target, (first, second) in product(NUMERIC, NUMERIC, mode_pairs):
        chain = source, middle, target, first, second
        proven = [trial for trial in trials if chain_is_direct(trial[0], *chain)]
        proofs += len(proven)
        for reading in READINGS if proven else ():
            halfway, lost = single[middle, first, reading]
            chained, undefined = outcome(halfway, middle, target, second, reading)
            undefined = undefined | lost
            direct, direct_undefined = single[target, second, reading]
            if source is target:
                direct = array
            equal = (undefined == direct_undefined) & (undefined | same(chained, direct))
            for values, members in proven:
                assert equal[members].all(), (values, chain, array[members & ~equal][:3])
    assert proofs > len(NUMERIC) * len(trials)


@each_source
def test_claims_about_one_cast_hold(source):
    check_casts(source, 8, 8)


@each_source
def test_claims_about_chains_hold(source):
    check_chains(source, 2, 8, [(ONNX, SATURATING), (SATURATING, ONNX), (TOSA, TOSA)])


@pytest.mark.slow
@each_source
def test_claims_hold_on_every_16_bit_value_and_pair_of_modes(source):
    check_casts(source, 40, 16)
    check_chains(source, 40, 16, list(product(MODES, MODES)))


def parse(chain, numbers):
    """The dtypes of a chain, after the set of a (low, high) range, a list, or the whole source."""
    dtypes = [DType.parse(name) for name in chain.split(">")]
    if isinstance(numbers, list):
        return ValueSet.of_numbers(numbers), *dtypes
    return ValueSet.between(dtypes[0], *numbers) if numbers else ValueSet.of(dtypes[0]), *dtypes


@pytest.mark.parametrize(
    ("chain", "mode", "numbers"),
    [
        ("f16>f32>f16", ONNX, None),
        ("f16>f32>bf16", ONNX, None),
        ("f16>f32>i32", ONNX, None),
        ("i32>i64>i32", ONNX, None),
        ("i8>i16>f16", TOSA, None),
        ("i32>f32>f16", ONNX, None),
        ("i64>f32>f16", TOSA, None),
        ("i64>f16>f8e4m3fn", SATURATING, None),
        ("bf16>f16>f8e4m3fn", TOSA, None),
        ("i64>i32>i8", ONNX, None),
        ("i8>u8>i8", ONNX, None),
        ("i32>f64>bf16", TOSA, None),
        ("i32>f32>bf16", ONNX, (-(2**24), 2**24)),
        ("i64>f32>i32", ONNX, (0, 50257)),
        ("f32>i64>i32", ONNX, (-1e9, 1e9)),
        ("f32>i32>u8", ONNX, (-0.9, 255.9)),
        ("f32>i32>i8", TOSA, (-128.5, 127.25)),
        ("i64>f16>bool", ONNX, None),
        ("f16>f32>bool", ONNX, None),
        ("i32>i8>bool", ONNX, (-255, 255)),
        ("f32>i32>bool", ONNX, [0.0, 1.0, -7.0]),
        ("f32>f16>bool", ONNX, (0.001, INF)),
        ("bool>i8>f16", TOSA, None),
        ("bool>f4e2m1>u64", ONNX, None),
        ("f32>bool>i32", ONNX, (0, 0)),
        ("f32>f16>f32", ONNX, [0.0, -65504.0, -INF]),
        ("f32>bf16>f16", ONNX, [0.0, -3.4028234663852886e38]),
        ("f8e5m2>f32>f8e5m2", ONNX, None),
    ],
)
def test_chains_that_are_direct(chain, mode, numbers):
    assert chain_is_direct(*parse(chain, numbers), mode, mode)


@pytest.mark.parametrize(
    ("chain", "mode", "numbers"),
    [
        ("f32>i32>bool", ONNX, (-1, 1)),
        ("f32>f16>bool", ONNX, None),
        ("i32>i8>bool", ONNX, (0, 256)),
        ("f32>i32>f32", ONNX, (0, 2)),
        ("f32>i32>f32", ONNX, [-0.0, 1.0]),
        ("i32>bool>i16", ONNX, None),
        ("f32>f16>f32", ONNX, None),
        ("f64>f32>f16", ONNX, None),
        ("i32>f32>bf16", ONNX, None),
        ("i32>f32>bf16", TOSA, None),
        ("i32>f64>bf16", ONNX, None),
        ("i16>f32>i8", ONNX, None),
        ("i16>f32>i8", TOSA, None),
        ("f32>i64>i32", ONNX, (0, 1e10)),
        ("f32>i32>i8", TOSA, (0, 300)),
        ("f8e5m2>f32>bool", ONNX, None),
        ("f32>i16>i32", TOSA, [1.0, INF]),
        ("bf16>f16>f8e5m2fnuz", TOSA, (0, 1)),
        ("f8e5m2>f8e5m2fnuz>f4e2m1", ONNX, [1.0, NAN]),
        ("f8e5m2>f32>f8e5m2", SATURATING, None),
    ],
)
def test_chains_that_are_not_direct(chain, mode, numbers):
    assert not chain_is_direct(*parse(chain, numbers), mode, mode)


@pytest.mark.parametrize(
    ("chain", "mode", "numbers", "results"),
    [
        ("i64>i32", ONNX, (0, 15), [0, 1, 15]),
        ("f32>i64", ONNX, (-2.5, 7.9), [-2, 7]),
        ("f32>i8", TOSA, (0.5, INF), [0, 127]),
        ("f32>f16", ONNX, [0.0, -(2.0**127)], [0, -INF]),
        ("f32>bool", ONNX, (1, 2), [1]),
        ("f32>f8e4m3fn", SATURATING, [INF], [448]),
    ],
)
def test_after_cast_is_tight(chain, mode, numbers, results):
    assert after_cast(*parse(chain, numbers), mode) == ValueSet.of_numbers(results)


@pytest.mark.parametrize(
    ("chain", "mode", "numbers", "witness"),
    [
        ("i32>f32>i32", TOSA, None, (16777217, 16777217, 16777216)),
        ("i16>f16>i16", TOSA, None, (2049, 2049, 2048)),
        ("i32>f32>bf16", TOSA, None, (16842753, 16908288, 16777216)),
        ("f32>i32>f32", TOSA, None, (0.5, 0.5, 0)),
        ("i64>i32>i64", ONNX, (0, 2**31), (2**31, 2**31, -(2**31))),
        ("i64>i32>i64", ONNX, (0, 2**31 - 1), None),
        ("i32>f32>f16", ONNX, None, None),
    ],
)
def test_changed_value(chain, mode, numbers, witness):
    values, source, *route = parse(chain, numbers)
    assert changed_value(values, source, route, mode) == witness

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from egraph.ir import KINDS, NUMERIC, DType, Node, Op, Role, Value
from egraph.ir.dtypes import ONNX_CAST
from egraph.numerics.analysis import infer
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.samples import edge_members
from egraph.numerics.values import ValueSet
from tests.numerics.brute_force import random_set, seeded

INF, NAN = math.inf, math.nan
BOOL, I8, I32, I64, F16, F32 = map(DType.parse, ["bool", "i8", "i32", "i64", "f16", "f32"])
INTEGERS = [DType.I8, DType.U8, DType.I32, DType.I48, DType.I64, DType.U64]
FLOATS = [DType.F16, DType.BF16, DType.F32, DType.F64]


def numbers(*members):
    return ValueSet.of_numbers(members)


def inferred(kind, dtype, *sets, shape=(4, 5), results=None, variables=("T",), **attributes):
    """The set of each result of a node whose operands have this dtype and shape."""
    operands = [values and Value("x", dtype, shape) for values in sets]
    node = Node(
        Op("test", kind, KINDS[kind], 0, variables, ("T", "")),
        operands,
        [Value("y", result, None) for result in results or [dtype]],
        attributes,
    )
    found = infer(node, dict(zip(operands, sets, strict=True)))
    return found if len(found) > 1 else found[0]


def trials(dtype, arity, count=40):
    """Random sets, each with an array of members on an axis of its own."""
    random = seeded(dtype)
    choices = [random_set(dtype, random) for _ in range(12)]
    choices += [numbers(1, 3), numbers(0, 1), numbers(2, 6), ValueSet.of(dtype)]
    for _ in range(count):
        sets = [choices[index] for index in random.integers(len(choices), size=arity)]
        arrays = []
        for values in sets:
            members = np.array(edge_members(values), numpy_dtype(dtype))
            bounds = [values.low, values.high] * values.has_finite
            picks = np.array([*bounds, *members[-4:], *random.choice(members, 12)], members.dtype)
            arrays.append(picks)
        yield sets, np.meshgrid(*arrays)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def checked_shift(function):
    def shift(a, b, bits):
        if not 0 <= b < bits:
            raise ArithmeticError
        return function(a, b, bits)

    return shift


ON_INTEGERS = {
    "neg": (1, lambda a, bits: -a),
    "abs": (1, lambda a, bits: abs(a)),
    "sign": (1, lambda a, bits: (a > 0) - (a < 0)),
    "relu": (1, lambda a, bits: max(a, 0)),
    "bitwise_not": (1, lambda a, bits: ~a),
    "add": (2, lambda a, b, bits: a + b),
    "sub": (2, lambda a, b, bits: a - b),
    "mul": (2, lambda a, b, bits: a * b),
    "div": (2, lambda a, b, bits: truncated(a, b)),
    "floor_div": (2, lambda a, b, bits: a // b),
    "mod": (2, lambda a, b, bits: a % b),
    "fmod": (2, lambda a, b, bits: a - b * truncated(a, b)),
    "bitwise_and": (2, lambda a, b, bits: a & b),
    "bitwise_or": (2, lambda a, b, bits: a | b),
    "bitwise_xor": (2, lambda a, b, bits: a ^ b),
    "shift_left": (2, checked_shift(lambda a, b, bits: a << b)),
    "shift_right": (2, checked_shift(lambda a, b, bits: a % 2**bits >> b)),
    "arithmetic_shift_right": (2, checked_shift(lambda a, b, bits: a >> b)),
    "maximum": (2, lambda a, b, bits: max(a, b)),
    "minimum": (2, lambda a, b, bits: min(a, b)),
}


@pytest.mark.parametrize("kind", ON_INTEGERS)
def test_an_integer_op_gives_its_true_results_or_the_whole_dtype(kind):
    arity, function = ON_INTEGERS[kind]
    narrowed = Counter()
    for dtype in INTEGERS:
        for sets, arrays in trials(dtype, arity):
            promised = inferred(kind, dtype, *sets)
            if promised != ValueSet.of(dtype):
                narrowed[dtype] += 1
                rows = zip(*(array.ravel().tolist() for array in arrays), strict=True)
                results = {function(*row, dtype.bits) for row in rows}
                assert ValueSet.of_numbers(results) <= promised, (dtype, sets)
    assert narrowed[I32]


#: Each op's arity, and every way in which kernels compute it.
ON_FLOATS = {
    "neg": (1, np.negative, lambda a: 0 - a),
    "abs": (1, np.abs),
    "sign": (1, np.sign, lambda a: (a > 0) * 1.0 - (a < 0)),
    "relu": (1, lambda a: np.where(a < 0, 0, a), lambda a: np.where(a > 0, a, 0)),
    "floor": (1, np.floor),
    "ceil": (1, np.ceil),
    "log": (1, np.log),
    "div": (2, np.divide),
    "round": (1, np.rint),
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "maximum": (2, np.maximum, np.fmax, lambda a, b: np.where(a > b, a, b)),
    "minimum": (2, np.minimum, np.fmin, lambda a, b: np.where(a < b, a, b)),
    "clamp": (3, np.clip, lambda a, low, high: np.fmin(np.fmax(a, low), high)),
    "tanh": (1, np.tanh),
    "sigmoid": (1, lambda a: 1 / (1 + np.exp(-a))),
}


@pytest.mark.parametrize("kind", ON_FLOATS)
def test_a_float_op_gives_what_numpy_computes(kind):
    arity, *functions = ON_FLOATS[kind]
    for dtype in FLOATS:
        for sets, arrays in trials(dtype, arity, 120 if arity == 2 else 30):
            promised = inferred(kind, dtype, *sets)
            for function in functions:
                with np.errstate(all="ignore"):
                    results = function(*arrays).astype(numpy_dtype(dtype))
                assert ValueSet.of_array(results, dtype) <= promised, (dtype, sets)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_sums_and_products_of_integers(dtype):
    for (a, b), _ in trials(dtype, 2):
        products = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        for promised, extremes in (
            (inferred("reduce_sum", dtype, a, axes=(1,)), [5 * a.low, 5 * a.high]),
            (inferred("reduce_sum", dtype, a), [20 * a.low, 20 * a.high]),
            (inferred("cumsum", dtype, a, axis=0), [0, a.low, 4 * a.low, 3 * a.high + a.low]),
            (inferred("matmul", dtype, a, b), [5 * product for product in products]),
        ):
            assert promised == ValueSet.of(dtype) or numbers(*extremes) <= promised


def test_range_has_every_element():
    random = seeded(I8)
    for dtype in (I32, F32):
        for _ in range(200):
            choices = random.integers(-20, 20, (3, 2)).tolist()
            promised = inferred("range", dtype, *(numbers(*pair) for pair in choices))
            start, limit, step = (pair[random.integers(2)] for pair in choices)
            assert promised.fits(I8)
            assert numbers(*range(start, limit, step or 1)[: None if step else 0]) <= promised


def test_an_additive_mask_fits_f16():
    mask = inferred("cast", I64, numbers(0, 1), results=[F32], mode=ONNX_CAST)
    bias = inferred("mul", F32, inferred("sub", F32, numbers(1), mask), numbers(-65504))
    assert bias == numbers(-0.0, -65504)
    assert inferred("add", F32, bias, numbers(0)).fits(F16)


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.role is Role.LAYOUT])
def test_layout_ops_give_their_data_operands(kind):
    sets = numbers(2**40), numbers(4), numbers(6)
    assert inferred(kind, I64, *sets, variables=("I", "T")) == numbers(4, 6)
    assert inferred(kind, I64, *sets, variables=("",)) == ValueSet.of(I64)


ONE_TO_NINE = ValueSet.between(I64, 1, 9)
ANY_SIZE = ValueSet.between(I64, 0, INF)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, I8) for kind in ("equal", "not_equal", "less", "less_equal", "greater")),
        ("greater_equal", I8),
        ("logical_and", BOOL),
        ("logical_or", BOOL),
    ],
)
def test_a_test_on_integers_gives_just_the_answers_that_it_can(kind, dtype):
    spans = [(0, 0), (0, 1), (1, 1), *[(-2, 0), (1, 3), (2, 3)] * (dtype is I8)]
    for spanned in itertools.product(spans, repeat=2):
        arrays = np.meshgrid(*(np.arange(low, high + 1) for low, high in spanned))
        answers = ValueSet.of_array(getattr(np, kind)(*arrays).astype(int), I64)
        sets = [ValueSet.on_grid(*span) for span in spanned]
        assert inferred(kind, dtype, *sets, results=[BOOL]) == answers


DYNAMIC = {"shape": ("batch", 5)}


@pytest.mark.parametrize(
    ("kind", "dtype", "sets", "options", "expected"),
    [
        ("pad", I64, [numbers(4)], {}, numbers(0, 4)),
        ("pad", I64, [numbers(4), None], {"fill": -2}, numbers(-2, 4)),
        ("pad", I64, [numbers(4)], {"mode": "reflect"}, numbers(4)),
        ("triangle", F32, [numbers(-INF)], {}, numbers(0, -INF)),
        ("fill", F32, [], {"fill": -0.0}, numbers(-0.0)),
        ("fill", F16, [], {"fill": 2049.0}, numbers(2048)),
        ("fill", I8, [], {"fill": 300}, ValueSet.of(I8)),
        ("fill", I8, [], {}, ValueSet.of(I8)),
        ("eye", F32, [], {}, numbers(0, 1)),
        ("less", F32, [numbers(1), numbers(2)], {"results": [I8]}, numbers(0, 1)),
        ("clamp", I64, [ValueSet.of(I64)], {"low": 1, "high": 9}, ONE_TO_NINE),
        ("clamp", I64, [ANY_SIZE, None, numbers(1)], {}, numbers(0, 1)),
        ("clamp", F16, [numbers(-INF)], {"high": 0}, numbers(-INF, -65504)),
        ("reduce_max", I64, [ONE_TO_NINE], {"axes": (1,), **DYNAMIC}, ONE_TO_NINE),
        ("reduce_max", F16, [numbers(1)], {"axes": (0,), **DYNAMIC}, numbers(1, -INF, -65504)),
        ("reduce_min", I8, [numbers(1)], {"shape": (0, 5)}, numbers(1, 127)),
        ("reduce_sum", I64, [ONE_TO_NINE], {"axes": (0,), **DYNAMIC}, ValueSet.of(I64)),
        ("reduce_sum", I32, [numbers(99)], {"accumulator": I8}, ValueSet.of(I32)),
        ("max_pool", I8, [numbers(1)], {}, numbers(-128, 0, 1)),
        ("argmax", I64, [ONE_TO_NINE], {"axis": 1, **DYNAMIC}, ValueSet.between(I64, 0, 4)),
        ("argmax", I64, [ONE_TO_NINE], {"axis": 0, **DYNAMIC}, ANY_SIZE),
        ("argmin", I64, [ONE_TO_NINE], {}, ValueSet.between(I64, 0, 19)),
        ("argmin", I8, [numbers(1)], {"shape": (200,), "axis": 0}, ValueSet.of(I8)),
        ("nonzero", I64, [ONE_TO_NINE], {}, ValueSet.between(I64, 0, 4)),
        ("nonzero", I64, [ONE_TO_NINE], DYNAMIC, ANY_SIZE.within(0, 2**63 - 2)),
        ("shape", I64, [ONE_TO_NINE], {}, numbers(4, 5)),
        ("shape", I64, [ONE_TO_NINE], DYNAMIC, ANY_SIZE),
        ("size", I64, [ONE_TO_NINE], {}, numbers(20)),
        ("size", I64, [ONE_TO_NINE], {"shape": None}, ANY_SIZE),
        ("range", I64, [numbers(1), numbers(10), numbers(1)], {}, ONE_TO_NINE),
        ("range", F16, [numbers(1), numbers(4096), numbers(1)], {}, ValueSet.of(F16)),
        ("range", I64, [numbers(10)], {}, ValueSet.of(I64)),
        ("mul", I32, [numbers(3), numbers(5), numbers(0)], {}, numbers(15)),
        ("mul", I32, [numbers(3), numbers(5), numbers(1)], {}, ValueSet.of(I32)),
        ("mul", I32, [numbers(3), numbers(5)], {"nonstandard": True}, ValueSet.of(I32)),
        ("mul", I32, [numbers(0, 3), numbers(10**9)], {}, ValueSet.of(I32)),
        ("add", I32, [numbers(3), None], {}, ValueSet.of(I32)),
        ("add", BOOL, [numbers(1), numbers(1)], {}, ValueSet.of(BOOL)),
        ("select", I32, [numbers(3), None], {}, ValueSet.of(I32)),
        ("opaque", I32, [numbers(3)], {}, ValueSet.of(I32)),
    ],
)
def test_known_results(kind, dtype, sets, options, expected):
    assert inferred(kind, dtype, *sets, **options) == expected


def test_indices_of_top_k_and_max_pool():
    values, indices = inferred("top_k", F32, numbers(0.5), results=[F32, I64])
    assert (values, indices) == (numbers(0.5), ValueSet.between(I64, 0, 4))
    _, indices = inferred("max_pool", F32, numbers(0.5), results=[F32, I64])
    assert numbers(-6, 19) <= indices <= ValueSet.of(I8)


@pytest.mark.parametrize("kind", ["reduce_max", "rearrange"])
def test_a_second_result_of_another_variable_is_not_data(kind):
    assert inferred(kind, I64, numbers(7), results=[I64, I64]) == [numbers(7), ValueSet.of(I64)]


@pytest.mark.parametrize("dtype", [*NUMERIC, DType.STRING], ids=str)
def test_every_kind_takes_every_dtype_and_missing_operands(dtype):
    whole = ValueSet.of(dtype) if dtype.is_numeric else ValueSet.of(I8)
    odd = whole & numbers(NAN, INF)
    for kind in KINDS:
        for sets in ([whole] * 3, [whole] * 2, [odd] * 3, [odd], [whole, None], [None], []):
            for shape in (None, (), (0, "n")):
                promised = inferred(kind, dtype, *sets, shape=shape)
                assert promised.fits(dtype) if dtype.is_numeric else promised is None

"""Small models with the values that ONNX Runtime must give for them, under the default options."""

from functools import partial

import numpy as np
import onnx
import pytest

import egraph
from tests.formats.onnx.graphs import run
from tests.oracle import assert_same_bits
from tests.support import ORT

nan = np.nan
f16, f32, f64, i32, i64, u8, u32 = (partial(np.array, dtype=code) for code in "efdilBI")
STD = '<ir_version: 10, opset_import: ["" : 21]>\n'
ML = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>\n'


def reduce(op, dtype):
    return STD + f"g ({dtype}[2] x) => ({dtype} y) {{ y = {op}<keepdims = 0>(x) }}"


def via_i64(op):
    return (
        STD
        + f"""g (int32[2] x) => (int32 y) {{
        w = Cast<to = 7>(x)
        s = {op}<keepdims = 0>(w)
        y = Cast<to = 6>(s) }}"""
    )


def dot(dtype):
    return (
        STD
        + f"""g ({dtype}[2] a, {dtype}[2] b) => ({dtype} y) {{
        y = Einsum<equation = "i,i->">(a, b) }}"""
    )


#: The model, its inputs, and its outputs.
CASES = {
    "sum_u32": (
        reduce("ReduceSum", "uint32"),
        {"x": u32([2 * 10**9, 10**9])},
        [u32(3 * 10**9)],
    ),
    "sum_i32_via_i64": (
        via_i64("ReduceSum"),
        {"x": i32([2 * 10**9, 10**9])},
        [i32(3 * 10**9 - 2**32)],
    ),
    "stale_cast_to": (
        STD
        + """g (int64[2] m, float16[2] x) => (float16[2] y) <float16[2] t> {
        t = Cast<to = 1>(m)
        y = Mul(t, x) }""",
        {"m": i64([1, 0]), "x": f16([1.5, 2])},
        [f16([1.5, 0])],
    ),
    "stale_adds_rounding": (
        STD
        + """g (float16[2] x) => (float[2] y) <float16[2] w, float16[2] t> {
        w = Cast<to = 1>(x)
        t = Mul(w, w)
        y = Cast<to = 1>(t) }""",
        {"x": f16([1000, 2])},
        [f32([1e6, 4])],
    ),
    "rmsnorm_f16": (
        STD
        + """g (float16[1,4] x) => (float16[1,4] y) <int64[1] last = {-1}> {
        q = Mul(x, x)
        m = ReduceMean(q, last)
        r = Sqrt(m)
        y = Div(x, r) }""",
        {"x": f16([[300, -300, 300, -300]])},
        [f16([[1, -1, 1, -1]])],
    ),
    "linear_regressor_f64": (
        ML
        + """g (double[1,2] x) => (float[1,1] y) {
        y = ai.onnx.ml.LinearRegressor<coefficients = [0.5, 2.0], intercepts = [1.0]>(x) }""",
        {"x": f64([[1, 2]])},
        [f32([[5.5]])],
    ),
    "tree_regressor_f64": (
        ML
        + """g (double[1,1] x) => (double[1,1] y) {
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
            nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0], nodes_values = [1.5, 0.0, 0.0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
            nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
            target_ids = [0, 0], target_weights = [10.0, 20.0]>(x) }""",
        {"x": f64([[1]])},
        [f64([[10]])],
    ),
    "resize_f16_scales": (  # The parser takes f16 constants as bits. These are 1, 1, 1, 2.
        STD
        + """g (float16[1,1,1,2] x) => (float16[1,1,1,4] y)
        <float16[4] s = {15360, 15360, 15360, 16384}> { y = Resize<mode = "nearest">(x, , s) }""",
        {"x": f16([[[[1, 2]]]])},
        [f16([[[[1, 1, 2, 2]]]])],
    ),
    "einsum_u8": (
        dot("uint8"),
        {"a": u8([20, 4]), "b": u8([20, 6])},
        [u8(424 % 256)],
    ),
    "add_f16_f32": (
        STD + "g (float16[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }",
        {"a": f16([1, 2]), "b": f32([0.5, 0.25])},
        [f32([1.5, 2.25])],
    ),
    "center_crop_pad": (
        STD
        + """g (float[4] x, int32[1] s) => (float[?] y) {
        w = Cast<to = 7>(s)
        y = CenterCropPad(x, w) }""",
        {"x": f32([1, 2, 3, 4]), "s": i32([2])},
        [f32([2, 3])],
    ),
    "sign_nan": (
        STD
        + """g (float16[3] x) => (float[3] y) {
        w = Cast<to = 1>(x)
        y = Sign(w) }""",
        {"x": f16([nan, -2, 3])},
        [f32([nan, -1, 1])],
    ),
    "transpose_reduce_max_nan": (  # With a perm, ONNX Runtime folds it too, and hides the change.
        STD
        + """g (float[2,4] x) => (float[2] y) <int64[1] first = {0}> {
        t = Transpose(x)
        y = ReduceMax<keepdims = 0>(t, first) }""",
        {"x": f32([[1, nan, 3, 4], [5, 6, 7, 8]])},
        [f32([4, 8])],
    ),
    "label_shape": (  # The tail of skl2onnx's MLPClassifier.
        ML
        + """g (float[?,2] x) => (int64[?] y)
        <int32[2] classes = {10, 20}, int64[1] flat = {-1}> {
        p = Relu(x)
        i = ArgMax<axis = 1>(p)
        a = ai.onnx.ml.ArrayFeatureExtractor(classes, i)
        r = Reshape(a, flat)
        y = Cast<to = 7>(r) }""",
        {"x": f32([[1, 2], [2, 1], [1, 2]])},
        [i64([20, 10, 20])],
    ),
    "zipmap_f32": (
        ML
        + """g (float[1,2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""",
        {"x": f32([[0.25, 0.75]])},
        [[{0: 0.25, 1: 0.75}]],
    ),
    "relu_i64": (
        STD + "g (int64[2] x) => (int64[2] y) { y = Relu(x) }",
        {"x": i64([-5, 2**60 + 1])},
        [i64([0, 2**60 + 1])],
    ),
}


def check(name, target):
    text, feeds, expected = CASES[name]
    model = onnx.parser.parse_model(text)
    result = egraph.optimize(model, target, allow_lossy=name == "linear_regressor_f64")
    onnx.checker.check_model(result.model, full_check=True)
    actual = run(result.model, **feeds)
    if name == "zipmap_f32":
        assert actual == expected
    else:
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("name", CASES)
def test_the_runtime_gives_the_right_value(name):
    check(name, ORT)


@pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"sum_u32", "linear_regressor_f64", "einsum_u8", "relu_i64"})
)
def test_it_needs_no_target_unless_a_kernel_is_missing(name):
    check(name, None)

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import egraph
from egraph.errors import NoLegalProgramError
from tests.formats.onnx.graphs import model_of
from tests.oracle import assert_same_bits
from tests.support import ORT, count, custom_target, run_on_runtime

X = np.random.default_rng(0).uniform(-40, 40, (6, 50)).astype(ml_dtypes.bfloat16)


def quantization(attributes="", scale="", x="6, 50", opset=23):
    return model_of(
        f"""(bfloat16[{x}] x, bfloat16{scale} s, int8{scale} z) => (int8[{x}] y)
        {{ y = QuantizeLinear{attributes}(x, s, z) }}""",
        opset,
    )


@pytest.mark.parametrize(
    ("model", "scale_shape"),
    [
        (quantization(opset=19), ()),
        (quantization(scale="[1]"), (1,)),
        (quantization("<axis=0>", "[6]"), (6,)),
        (quantization("<axis=-2>", "[n]", x="n, 50"), (6,)),
        (quantization("<block_size=16>", "[n, 4]", x="n, 50"), (6, 4)),
        (quantization("<precision=16>"), ()),
        (quantization("<precision=10>"), ()),
        (quantization("<precision=1>"), ()),
    ],
)
def test_a_quantize_that_the_target_lacks_divides_in_the_dtype_that_onnx_gives(model, scale_shape):
    random = np.random.default_rng(1)
    feeds = {
        "x": X,
        "s": random.uniform(0.3, 0.4, scale_shape).astype(X.dtype),
        "z": random.integers(-9, 9, scale_shape, np.int8),
    }
    result = egraph.optimize(model, ORT)
    onnx.checker.check_model(result.model, full_check=True)
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert_same_bits(run_on_runtime(result.model, feeds), expected)
    assert egraph.verify(model, result.model, inputs=feeds, edge_values=False).passed


def test_verify_tells_a_half_quotient_from_an_f32_one():
    feeds = {"x": X, "s": np.array(0.33, X.dtype), "z": np.array(0, np.int8)}
    assert not egraph.verify(
        quantization(), quantization("<precision=1>"), inputs=feeds, edge_values=False
    ).passed


def test_quantizations_that_differ_only_in_precision_are_told_apart():
    model = model_of(
        """(bfloat16[6, 50] x, bfloat16 s) => (uint8[6, 50] wide, uint8[6, 50] narrow) {
            wide = QuantizeLinear<precision=1>(x, s)
            narrow = QuantizeLinear<precision=16>(x, s)
        }""",
        23,
    )
    result = egraph.optimize(model, ORT)
    assert (count(result, "quantize"), count(result, "div")) == (2, 1)


def test_an_f16_quantize_is_divided_apart_only_where_the_target_lacks_it(tmp_path):
    model = model_of("(float16[300] x, float16 s) => (uint8[300] y) { y = QuantizeLinear(x, s) }")
    assert not egraph.optimize(model, ORT).changed
    target = custom_target(tmp_path, 'deny = ["quantize"]\ndtypes = "f16"', extends=ORT)
    x = np.random.default_rng(2).uniform(0, 80, 300).astype(np.float16)
    feeds = {"x": x, "s": np.array(0.33, np.float16)}
    actual = run_on_runtime(egraph.optimize(model, target).model, feeds)
    assert_same_bits(actual, ReferenceEvaluator(model).run(None, feeds))


def test_blocks_along_an_open_dimension_are_refused():
    with pytest.raises(NoLegalProgramError, match="QuantizeLinear on bf16"):
        egraph.optimize(quantization("<block_size=16>", "[6, m]", x="6, n"), ORT)


def test_a_prelu_passes_a_zero_on_whatever_its_slope():
    model = model_of("(double[3] x, double[3] s) => (double[3] y) { y = PRelu(x, s) }")
    x, slopes = np.array([0.0, -0.0, 0.0]), np.array([-1, -1, np.inf])
    assert_same_bits(run_on_runtime(egraph.optimize(model, ORT).model, {"x": x, "s": slopes}), [x])

import math

import numpy as np
import onnx
import pytest

from benchmarks.oracles import relative_error, runtime, tosa

MODULE = """
func.func @main(%x: tensor<2x3xf16>) -> tensor<3x2xf32> {
  %w = "tosa.const"() <{values = dense_resource<w.0> : tensor<1x1xf16>}> : () -> tensor<1x1xf16>
  %one = tosa.cast %w : (tensor<1x1xf16>) -> tensor<1x1xf32>
  %t = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<2x3xf16>) -> tensor<3x2xf16>
  %c = tosa.cast %t : (tensor<3x2xf16>) -> tensor<3x2xf32>
  %y = tosa.add %c, %one : (tensor<3x2xf32>, tensor<1x1xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}
{-# dialect_resources: { builtin: { w.0: "0x02000000003C" } } #-}
"""
X = np.array([[0, 1, 2], [-3, 4, 1 / 1024]], np.float32)


def judged_onnx(tmp_path, text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')
    onnx.save(model, tmp_path / "m.onnx")
    return runtime.judge(tmp_path / "m.onnx", {"x": X})


def judged_tosa(tmp_path, text, **inputs):
    (tmp_path / "m.mlir").write_text(tosa.inline_weights(text))
    return tosa.judge(tmp_path / "m.mlir", inputs)


def test_profiler_counts_the_bytes_that_are_read_and_written(tmp_path):
    seen, session = judged_onnx(
        tmp_path,
        "g (float[2,3] x) => (bfloat16[3,2] y) { t = Transpose(x) y = Cast<to=16>(t) }",
    )
    assert (seen.casts, seen.cast_bytes, seen.transposes) == (1, 6 * (4 + 2), 1)
    assert seen.transpose_bytes in (6 * 2 * 2, 6 * 4 * 2)  # The runtime may swap the two.
    assert seen.output.tolist() == X.T.tolist()
    assert len(runtime.latencies({"one": session}, 0)["one"]) == runtime.FEWEST_ROUNDS


def test_profiler_sees_the_casts_that_the_runtime_adds(tmp_path):
    seen, _ = judged_onnx(tmp_path, "g (float16[2,3] x) => (float16[2,3] y) { y = Sinh(x) }")
    assert (seen.casts, seen.cast_bytes) == (2, 2 * 6 * (4 + 2))


def test_a_model_that_the_runtime_refuses_is_illegal(tmp_path):
    seen, session = judged_onnx(tmp_path, "g (bfloat16[2,3] x) => (bfloat16[2,3] y) {y = Tanh(x)}")
    assert (seen.legal, session) == (False, None)
    assert "Tanh" in seen.reason


def test_tosa_work_on_constants_is_counted_apart(tmp_path):
    seen = judged_tosa(tmp_path, MODULE)
    assert seen.legal
    assert (seen.casts, seen.cast_bytes, seen.transposes, seen.transpose_bytes) == (1, 36, 1, 24)
    assert seen.constant_bytes == 2 + 4


def test_tosa_output_has_every_bit(tmp_path):
    assert judged_tosa(tmp_path, MODULE, x=X).output.tolist() == (X.T + 1).tolist()


def test_tosa_validator_refuses_f64(tmp_path):
    seen = judged_tosa(tmp_path, MODULE.replace("f32", "f64"))
    assert not seen.legal
    assert "f64" in seen.reason


@pytest.mark.parametrize(
    ("actual", "error"),
    [
        ([4, 1, math.nan, math.inf], 0),
        ([4, 2, math.nan, math.inf], 0.25),
        ([math.nan, 1, math.nan, math.inf], math.inf),
        ([4, 1, math.nan, 0], math.inf),
        ([4], math.inf),
    ],
)
def test_relative_error(actual, error):
    assert relative_error(np.array(actual), np.array([4, 1, math.nan, math.inf])) == error

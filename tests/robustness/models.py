"""One small model in each text and binary format, with a round trip of casts to remove."""

import onnx.parser

MLIR = """\
func.func @main(%x: tensor<?x4xf16>) -> tensor<?x4xf16> {
  %wide = tosa.cast %x : (tensor<?x4xf16>) -> tensor<?x4xf32>
  %back = tosa.cast %wide : (tensor<?x4xf32>) -> tensor<?x4xf16>
  %y = tosa.exp %back : (tensor<?x4xf16>) -> tensor<?x4xf16>
  return %y : tensor<?x4xf16>
}
"""


def onnx_model(nodes="wide = Cast<to=1>(x) back = Cast<to=10>(wide) y = Exp(back)"):
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]>'
        f"main (float16[batch,4] x) => (float16[batch,4] y) {{ {nodes} }}"
    )


def weighted_model(location=None):
    """One whose weights are in the file at `location`, if that is given."""
    model = onnx_model("wide = Cast<to=1>(x) back = Cast<to=10>(wide) y = Add(back, w)")
    weights = model.graph.initializer.add(name="w", data_type=10, dims=[1, 4])
    if location is None:
        weights.raw_data = bytes(range(8))
    else:
        weights.data_location = onnx.TensorProto.EXTERNAL
        weights.external_data.add(key="location", value=location)
    return model

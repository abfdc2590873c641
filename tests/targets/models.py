"""Small models for targets with a fallback, in ONNX's text form."""

import numpy as np
import onnx

WEBGPU = "onnxruntime-webgpu"
FEEDS = {"x": np.float32([1, 2, 3]), "ids": np.int64([2, 0, 1]), "mask": np.bool_([1, 0, 1])}
SIZES = "h = Relu(x) sizes = Shape(h) size = Gather(sizes, zero)"
_CONSTANTS = """<int64[1] first = {0}, int64[1] ones = {1}, int64 zero = {0}, int64 one = {1},
    float two = {2}>"""


def model(
    body, outputs="float[?] y", inputs="float[n] x, int64[n] ids, bool[n] mask", functions=""
):
    header = '<ir_version: 10, opset_import: ["": 20, "local": 1]>'
    return onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({outputs}) {_CONSTANTS} {{ {body} }} {functions}"
    )

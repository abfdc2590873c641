import onnx


def model(signature, body, constants=""):
    """An ONNX model from its text form."""
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "com.example" : 1]>'
    initializers = f"<{constants}>" if constants else ""
    return onnx.parser.parse_model(f"{header} g {signature} {initializers} {{ {body} }}")


def chain(*dtypes, shape="[4]"):
    """x, cast to each dtype after the first in turn."""
    names = ["x", *(f"v{i}" for i in range(len(dtypes) - 2)), "y"]
    codes = [onnx.TensorProto.DataType.Value(dtype.upper()) for dtype in dtypes[1:]]
    casts = [f"{names[i + 1]} = Cast<to={code}>({names[i]})" for i, code in enumerate(codes)]
    return model(f"({dtypes[0]}{shape} x) => ({dtypes[-1]}{shape} y)", " ".join(casts))

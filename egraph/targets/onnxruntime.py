"""The `onnxruntime-cpu` target."""

from egraph.formats.onnx import runtime_table
from egraph.ir import DType
from egraph.targets.rows import Row, Verdict, parse_dtypes
from egraph.targets.target import Target

NAME = "onnxruntime-cpu"


def target() -> Target:
    table = runtime_table.table()
    origin = "as installed" if runtime_table.installed_table() else "from castopt's snapshot"
    kernels = table["kernels"]
    rows = [
        Row("allow", (f"onnx.{name}",), (text,), tuple(variables.items()), "", "", since, until)
        for name, history in kernels.items()
        for since, until, text, variables in history
    ]
    lacking = [name for name, history in kernels.items() if not history and name != "Constant"]
    rows.append(Row("allow", ("onnx.Constant",)))
    rows.append(Row("deny", tuple(f"onnx.{name}" for name in lacking)))
    spelled = {text for row in rows for _, text in row.variables}
    return Target(
        NAME,
        f"The CPU provider of ONNX Runtime {table['version']}, {origin}.",
        tuple(rows),
        unlisted_casts=Verdict.ILLEGAL,
        storable=parse_dtypes(" ".join({word for text in spelled for word in text.split()})),
        widens=frozenset([DType.F16]),
        folds_constants=True,
        fuses_quantized=True,
    )

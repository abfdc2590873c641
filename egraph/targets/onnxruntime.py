"""The `onnxruntime-cpu` target."""

from egraph.formats.onnx import runtime_table
from egraph.ir import DType
from egraph.targets.rows import Row, Verdict, parse_dtypes
from egraph.targets.target import Target

NAME = "onnxruntime-cpu"

#: The runtime runs these without a kernel of their own.
_BUILT_IN = ("Constant", "SequenceMap")
_EXTREMES = ("reduce_max", "reduce_min")
#: Kernels that are registered for a dtype, but fail when they are run in it.
_FAILING = (
    Row("deny", ("onnx.GRU", "onnx.LSTM"), dtypes="f64"),
    Row(
        "deny",
        ("onnx.ScatterElements", "onnx.ScatterND"),
        dtypes="f16 bf16",
        only_as=("scatter_add",),
    ),
    Row("deny", ("onnx.ScatterElements",), dtypes="bool bf16", only_as=_EXTREMES),
    Row("deny", ("onnx.ScatterND",), dtypes="bool f16 bf16", only_as=_EXTREMES),
)
#: In this form alone, the function body has no `Erf`, which lacks an f64 kernel.
_TANH_GELU = Row("also_allow", ("onnx.Gelu",), dtypes="f64", since=20, only_as=("tanh_gelu",))


def target() -> Target:
    table = runtime_table.table()
    origin = "as installed" if runtime_table.installed_table() else "from castopt's snapshot"
    kernels = table["kernels"]
    rows = [
        Row("allow", (f"onnx.{name}",), (text,), tuple(variables.items()), "", "", since, until)
        for name, history in kernels.items()
        for since, until, text, variables in history or ()
    ]
    lacking = [name for name, history in kernels.items() if history == [] and name not in _BUILT_IN]
    rows.append(Row("allow", tuple(f"onnx.{name}" for name in _BUILT_IN)))
    rows.append(Row("deny", tuple(f"onnx.{name}" for name in lacking)))
    spelled = {text for row in rows for _, text in row.variables}
    return Target(
        NAME,
        f"The CPU provider of ONNX Runtime {table['version']}, {origin}.",
        (*rows, *_FAILING, _TANH_GELU),
        unlisted_casts=Verdict.ILLEGAL,
        storable=parse_dtypes(" ".join({word for text in spelled for word in text.split()})),
        widens=frozenset([DType.F16]),
        folds_constants=True,
        fuses_quantized=True,
        runtime=NAME,
    )

"""The `onnxruntime-cpu` target."""

from egraph.formats.onnx import runtime_table
from egraph.ir import DType
from egraph.targets.rows import Change, Row, Trigger, Verdict, parse_dtypes
from egraph.targets.target import Target

NAME = "onnxruntime-cpu"

#: The runtime runs these without a kernel of their own.
_BUILT_IN = ("Constant", "SequenceMap")
_EXTREMES = ("reduce_max", "reduce_min")
#: Kernels that are registered for a dtype, but fail when they are loaded or run in it.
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
    Row("deny", ("onnx.GroupNormalization",), accumulators="bf16"),
    Row("deny", ("onnx.ConstantOfShape",), dtypes="f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz"),
)
_FLOATS = "f16 bf16 f32 f64"


def _departs(names: str, dtypes: str, *on: Trigger, only: Change | None = None) -> Row:
    row = Row("departs", tuple(f"onnx.{name}" for name in names.split()), dtypes=dtypes, on=on)
    return row._replace(varies_with=(only,)) if only else row


#: Kernels that depart from the specification. `tests/targets/test_departures.py` looks for more.
_DEPARTING = (
    # These compute in f64, and saturate.
    _departs("ReduceSum ReduceSumSquare ReduceProd ReduceMean ReduceL1", "i32 i64", "overflow"),
    _departs("ReduceL2 ReduceLogSum ReduceLogSumExp", "i32 i64", "overflow"),
    _departs("ReduceMax ReduceMin", _FLOATS, "nan", "negative_zero"),
    _departs("Max Min Where Sum", _FLOATS, "negative_zero"),
    _departs("MaxPool GlobalMaxPool", _FLOATS, "nan", "infinity"),
    _departs("Sign Clip", "f16 bf16", "nan", only="dtype"),
    # A transposed operand changes the order of the sums.
    _departs("Gemm", _FLOATS, only="layout"),
    # The last few elements of a tensor go to another library than the rest.
    _departs("Log Sin Cos Asin Acos Atan Celu Elu Selu Mish Softplus", _FLOATS, only="layout"),
    _departs("Exp Tanh Sigmoid Swish Gelu", "f64", only="layout"),
    # An exponent of 2 or 3 multiplies, but only if it is the same along the last axis.
    _departs("Pow", f"{_FLOATS} i32 i64", only="layout"),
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
    texts = {text for row in rows for _, text in row.variables}
    return Target(
        NAME,
        f"The CPU provider of ONNX Runtime {table['version']}, {origin}.",
        (*rows, *_FAILING, *_DEPARTING, _TANH_GELU),
        unlisted_casts=Verdict.ILLEGAL,
        storable=frozenset().union(*map(parse_dtypes, texts)),
        widens=frozenset([DType.F16]),
        folds_constants=True,
        fuses_quantized=True,
        merges_casts=True,
        moves_transposes=True,
        runtime=NAME,
    )

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import egraph
from egraph.formats.onnx.protos import CODES
from egraph.ir import DType
from egraph.numerics.casts import numpy_dtype
from egraph.targets import Target, Verdict, load
from egraph.targets.rows import Row
from tests.formats.onnx.graphs import function_of, model_of, session_of
from tests.oracle import run_exactly

MODELS = Path(__file__).parents[2] / "examples" / "models"
RUNTIME = "onnxruntime-cpu"


def explained(text, target="any", functions="", **options):
    return egraph.optimize(model_of(text, functions=functions), target, **options).explain()


def lacking_cast(signature):
    return Target("chip", "", (Row("deny", ("cast",), (signature,)),), Verdict.LEGAL, Verdict.LEGAL)


def by_dtypes(casts):
    found = {f"{cast.source}>{cast.target}": cast for cast in casts}
    assert len(found) == len(casts)
    return found


def reference_cast(number, source, target):
    names = [onnx.TensorProto.DataType.Name(CODES[dtype]).lower() for dtype in (source, target)]
    model = model_of(f"({names[0]}[1] x) => ({names[1]}[1] y) {{y = Cast<to={CODES[target]}>(x)}}")
    operand = np.array([number], numpy_dtype(source))
    assert operand.item() == number
    return run_exactly(model, {"x": operand})[0].item()


@cache
def bundled(name, target, numerics="exact"):
    return egraph.optimize(MODELS / name, target, numerics)


def test_a_program_without_casts_has_nothing_to_explain():
    assert explained("(float[4] x) => (float[4] y) {y = Exp(x)}") == []


def test_an_op_without_a_kernel_explains_the_casts_on_both_sides():
    text = '(bfloat16["n", 4] x) => (bfloat16["n", 4] y) {[e] y = Exp(x)}'
    casts = by_dtypes(explained(text, RUNTIME, dims={"n": 10}))
    up, down = casts["bf16>f32"], casts["f32>bf16"]
    assert (up.reason.cause, up.reason.node.name) == ("kernel", "e")
    assert up.reason.text.startswith("The target has no Exp in bf16; it accepts f32")
    assert (up.shape, up.bytes, up.at_load) == (("n", 4), 10 * 4 * (2 + 4), False)
    assert (down.value, down.reason.cause, down.dropped_at) == ("y", "interface", None)
    assert str(down).startswith("'y', f32 to bf16: The target has no Exp in bf16")
    assert str(down).endswith("Output 'y' is bf16.")


def test_the_missing_kernel_is_all_that_keeps_the_cast():
    text = "(bfloat16[4] x) => (bfloat16[4] y) {y = Exp(x)}"
    reason = by_dtypes(explained(text, RUNTIME))["bf16>f32"].reason
    assert explained(text, load(RUNTIME).with_kernel(reason.node.op, reason.missing)) == []


def test_a_reader_is_seen_through_layout_ops():
    (cast,) = explained(
        """(float16[8, 8] x) => (float[64, 8] y) <int64[2] times = {8, 1}> {
            wide = Cast<to=1>(x)
            tiled = Tile(wide, times)
            [e] y = Exp(tiled)
        }"""
    )
    assert cast.value == "wide"
    assert (cast.reason.cause, cast.reason.node.name) == ("precision", "e")


def test_a_weight_that_is_cast_at_load_says_so():
    model = model_of("(bfloat16[2, 512] x) => (bfloat16[2, 512] y) {y = MatMul(x, w)}")
    weight = np.ones((512, 512), numpy_dtype(DType.BF16))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    weight, *running = egraph.optimize(model, RUNTIME).explain()
    assert [cast.at_load for cast in running] == [False, False]
    assert (weight.at_load, weight.bytes, weight.reason.cause) == (True, 512 * 512 * 6, "kernel")


@pytest.mark.parametrize(
    ("source", "middle"),
    [("float", "f16"), ("float", "bf16"), ("float", "i32"), ("float", "bool"), ("int32", "u32")],
)
def test_the_witness_of_a_round_trip_changes_in_the_reference(source, middle):
    model = model_of(
        f"({source}[1] x) => (double[1] y) {{"
        f"narrow = Cast<to={CODES[DType.parse(middle)]}>(x) y = Cast<to=11>(narrow)}}"
    )
    (cast,) = [cast for cast in egraph.optimize(model).explain() if cast.value == "narrow"]
    value, with_cast, without_cast = cast.reason.witness
    (output,) = run_exactly(model, {"x": np.array([value], numpy_dtype(cast.source))})
    assert cast.reason.cause == "value"
    assert output.item() == with_cast != without_cast == value


def test_a_witness_lies_in_the_range_that_was_given():
    text = "(int32[4] x) => (int32[4] y) {narrow = Cast<to=10>(x) y = Cast<to=6>(narrow)}"
    cast = by_dtypes(explained(text, ranges={"x": (5000, 6000)}))["i32>f16"]
    value, with_cast, _ = cast.reason.witness
    assert 5000 <= value <= 6000
    assert np.float16(value).item() == with_cast != value


def test_a_comparison_names_the_constant_that_would_change():
    (cast,) = explained(
        """(float16[4] x) => (bool[4] y) <float limit = {2049}> {
            wide = Cast<to=1>(x)
            y = Less(wide, limit)
        }"""
    )
    assert (cast.reason.cause, cast.reason.witness) == ("precision", (2049, 2049, 2048))


def test_a_result_that_is_rounded_anyway_is_no_witness():
    text = """(bfloat16[4] x) => (bfloat16[4] y) {
        wide = Cast<to=1>(x)
        sum = Add(wide, wide)
        y = Cast<to=16>(sum)
    }"""
    assert explained(text) == []
    assert by_dtypes(explained(text, RUNTIME))["bf16>f32"].reason.cause == "kernel"


def test_both_casts_of_a_route_name_the_missing_pair():
    text = "(bfloat16[4] x) => (float16[4] y) {y = Cast<to=10>(x)}"
    casts = explained(text, lacking_cast("bf16 -> f16"))
    assert [cast.reason.cause for cast in casts] == ["route", "route"]
    assert "from bf16 to f16, so it goes by f32" in casts[0].reason.text
    assert len(explained(text)) == 1


def test_a_step_that_changes_values_is_no_route():
    text = "(float[4] x) => (int8[4] y) {half = Cast<to=10>(x) y = Cast<to=3>(half)}"
    casts = by_dtypes(explained(text, lacking_cast("f32 -> i8")))
    assert casts["f32>f16"].reason.cause == "value"


def test_an_exact_cast_stays_if_the_next_would_round_otherwise():
    text = "(int32[4] x) => (bfloat16[4] y) {wide = Cast<to=11>(x) y = Cast<to=16>(wide)}"
    reason = by_dtypes(explained(text))["i32>f64"].reason
    assert reason.text.startswith("One cast from i32 to bf16")


def test_a_lossy_step_explains_its_casts():
    text = "(double[4] x) => (double[4] y) {y = Erf(x)}"
    casts = by_dtypes(explained(text, RUNTIME, allow_lossy=True))
    assert [cast.reason.cause for cast in casts.values()] == ["lossy", "lossy"]
    value, with_cast, _ = casts["f64>f32"].reason.witness
    assert np.float32(value).item() == with_cast != value


def test_options_that_fix_a_dtype_are_named():
    text = "(float16[4] x) => (float16[4] y) {wide = Cast<to=1>(x) y = Cast<to=10>(wide)}"
    kept = by_dtypes(explained(text, keep=["wide"]))["f16>f32"]
    assert kept.reason.text == "--keep holds 'wide' in f32."
    (cast,) = explained("(float16[4] x) => (float16[4] y) {y = Exp(x)}", io_dtypes={"x": "f32"})
    assert cast.reason.text == "--io-dtype made 'x' f32."


def test_an_operand_whose_dtype_is_fixed():
    text = "(float[9] x, int8[2] i) => (float[2] y) {at = Cast<to=6>(i) y = Gather(x, at)}"
    (cast,) = explained(text)
    assert (cast.reason.cause, cast.reason.node.op.name) == ("fixed", "Gather")
    with pytest.raises(onnx.shape_inference.InferenceError, match="int8"):
        onnx.checker.check_model(model_of(text.replace("x, at", "x, i")), full_check=True)


def test_casts_in_bodies_and_functions_are_explained():
    casts = explained(
        """(bool c, float16[4] x) => (float[4] y, float[4] z) {
            wide = Cast<to=1>(x)
            y = If(c) <
                then_branch = yes () => (float[4] a) {a = Exp(wide)},
                else_branch = no () => (float[4] b) {b = Cast<to=1>(x)}
            >
            z = local.widen(x)
        }""",
        functions=function_of("widen (p) => (q) {q = Cast<to=1>(p)}"),
    )
    causes = {cast.value: cast.reason.cause for cast in casts}
    assert (causes["wide"], causes["b"]) == ("fixed", "interface")
    assert set(causes) == {"wide", "b", "q"}


def test_the_rounded_copy_for_an_output_goes_at_no_level():
    text = "(bfloat16[4] x) => (bfloat16[4] y) {v = Exp(x) y = Neg(v)}"
    casts = {cast.value: cast for cast in explained(text, RUNTIME)}
    assert casts["y"].dropped_at is None
    assert "y" in {cast.value for cast in explained(text, RUNTIME, numerics="relaxed")}


def test_a_cast_that_only_the_cost_model_wants():
    def dear_halves(node):
        return 100 if (node.kind, node.dtype) == ("relu", "f16") else 1

    text = "(float16[4] x) => (float[4] y) {r = Relu(x) y = Cast<to=1>(r)}"
    (cast,) = explained(text, cost=dear_halves)
    assert (cast.reason.cause, cast.reason.node.op.name, cast.cost) == ("cost", "Relu", 1)


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("(bfloat16[4] x) => (bfloat16[4] y) {v = Exp(x) y = Sqrt(v)}", "excess-precision"),
        ("(float[4] x) => (bfloat16[4] y) {v = Cast<to=16>(x) y = Sqrt(v)}", "relaxed"),
        ("(float[4] x) => (float[4] y) {v = Cast<to=19>(x) y = Cast<to=1>(v)}", None),
        ("(bfloat16[4] x) => (bfloat16[4] v) {v = Exp(x)}", None),
    ],
)
def test_a_rounding_goes_at_the_level_named_and_no_sooner(text, level):
    (cast,) = [cast for cast in explained(text, RUNTIME) if cast.value == "v"]
    gone_at = [
        numerics
        for numerics in ("excess-precision", "relaxed")
        if "v" not in {cast.value for cast in explained(text, RUNTIME, numerics=numerics)}
    ]
    assert cast.dropped_at == level == next(iter(gone_at), None)


CASES = [
    ("llama_bf16.onnx", RUNTIME),
    ("gpt2_fp16.onnx", "ascend-910b"),
    ("torchmlir_llama_bf16.mlir", "TOSA-1.0+INT+FP+bf16"),
]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_every_cast_of_a_real_model_has_a_reason_that_holds(name, target):
    result = bundled(name, target)
    casts, after = (
        [each for each in result.explain() if each.kind == "cast"],
        result.summary().after,
    )
    running = [cast.bytes for cast in casts if not cast.at_load]
    assert (len(running), sum(running)) == (after.casts, after.cast_bytes)
    assert running == sorted(running, reverse=True)
    for cast in casts:
        reason = cast.reason
        assert reason.cause != "kernel" or reason.missing
        if reason.missing:
            assert result.target.judge(reason.node.op, reason.missing) is not Verdict.LEGAL
        if reason.cause == "value":
            value, with_cast, _ = reason.witness
            assert reference_cast(value, cast.source, cast.target) == with_cast != value
        if reason.cause == "precision":
            value, _, without_cast = reason.witness
            assert reference_cast(value, cast.target, cast.source) == without_cast != value
    assert {"value"} < {cast.reason.cause for cast in casts}


def test_onnx_runtime_refuses_each_op_that_is_blamed():
    reasons = [cast.reason for cast in bundled(*CASES[0]).explain() if cast.reason.missing]
    uses = {(reason.node.op, reason.missing) for reason in reasons}
    assert len(uses) > 3
    for op, missing in uses:

        def alone(dtype, op=op, missing=missing):
            names = [f"x{at}" for at in range(len(missing.operands))]
            *inputs, output = (
                helper.make_tensor_value_info(name, CODES[dtype], [2, 2]) for name in (*names, "y")
            )
            model = model_of("() => () {}", op.version)
            node = helper.make_node(op.name, names, ["y"])
            model.graph.CopyFrom(helper.make_graph([node], "alone", inputs, [output]))
            return model

        session_of(alone(DType.F32))
        with pytest.raises(runtime.NotImplemented):
            session_of(alone(missing.operands[0]))


@pytest.mark.parametrize(("name", "target"), CASES)
def test_the_roundings_of_a_real_model_go_where_they_are_said_to(name, target):
    casts = [each for each in bundled(name, target).explain() if each.kind == "cast"]
    roundings = {c.value for c in casts if c.dropped_at and c.target.bits < c.source.bits}
    loosest = bundled(name, target, "relaxed")
    halves = {
        value.name
        for node in loosest.graphs[0].nodes
        for value in node.results
        if value and value.dtype.bits == 16
    }
    assert roundings
    assert roundings.isdisjoint(halves)
    assert not any(cast.dropped_at for cast in loosest.explain())


def test_a_cast_of_a_dtype_that_is_only_carried_through(tmp_path):
    path = tmp_path / "scale.mlir"
    path.write_text(
        """func.func @main(%x: tensor<4xf8E8M0FNU>) -> tensor<4xf32> {
          %0 = tosa.cast %x : (tensor<4xf8E8M0FNU>) -> tensor<4xf32>
          %1 = tosa.exp %0 : (tensor<4xf32>) -> tensor<4xf32>
          return %1 : tensor<4xf32>
        }"""
    )
    (cast,) = egraph.optimize(path).explain()
    assert (cast.reason.cause, cast.reason.witness) == ("fixed", None)

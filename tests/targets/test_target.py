import pickle

import pytest

from egraph.errors import InputError
from egraph.ir import KINDS, DType
from egraph.targets import LISTED, counterparts, load
from egraph.targets.names import row_name
from tests.targets import ops
from tests.targets.ops import op, signature, verdict

FP = "TOSA-1.0+FP"
ORT = "onnxruntime-cpu"


@pytest.mark.parametrize(
    ("target", "use", "dtypes", "expected"),
    [
        ("any", op("onnx.my.Op", "opaque"), "c64 -> string", "legal"),
        ("any", ops.ONNX_CAST, "f64 -> i4", "legal"),
        # Slots that are left out match anything, and one of unknown dtype rules nothing out.
        (FP, ops.TOSA_CONV, "f32 f32 f32 _ _ -> f32", "legal"),
        (FP, ops.TOSA_CONV, "f32 f32 -> f32", "legal"),
        (FP, ops.TOSA_ADD, "opaque f32 -> f32", "unchecked"),
        (FP, ops.TOSA_ADD, "opaque f64 -> f64", "illegal"),
        (FP, ops.TOSA_CAST, "f64 -> opaque", "unchecked"),
        (FP, op("tosa.reshape", "reshape", "T _ -> T"), "f32 opaque -> f32", "legal"),
        # Calls have no kernel.
        (FP, op("tosa.func.call", "opaque"), "f64 -> f64", "legal"),
        (ORT, op("function.local.Mine", "opaque"), "bf16 -> bf16", "legal"),
        (ORT, op("aten.getitem", "opaque"), "opaque -> bf16", "legal"),
        # An op of another dialect is judged as its counterpart is, by its data alone.
        (FP, ops.ONNX_LESS, "f32 f32 -> bool", "legal"),
        (FP, ops.ONNX_LESS, "i32 i32 -> bool", "illegal"),
        (FP, ops.ONNX_WHERE, "bool i32 i32 -> i32", "illegal"),
        (FP, ops.ONNX_WHERE, "bool f16 f16 -> f16", "legal"),
        (FP, op("onnx.Gather", "gather", "T I -> T"), "f32 i64 -> f32", "legal"),
        (FP, op("onnx.Div", "div"), "i32 i32 -> i32", "legal"),
        (FP, op("onnx.Div", "div"), "f16 f16 -> f16", "legal"),
        (FP + "+bf16", ops.ONNX_MATMUL, "bf16 bf16 -> bf16", "illegal"),
        (FP, ops.ONNX_SOFTMAX, "f64 -> f64", "unchecked"),
        (FP, ops.ONNX_CAST, "bool -> f16", "illegal"),
        (ORT, ops.ATEN_ADD, "bf16 bf16 -> bf16", "illegal"),
        (ORT, ops.TOSA_ADD, "f32 f32 -> f32", "legal"),
        (ORT, op("aten.erfinv.default", "float_function"), "f32 -> f32", "unchecked"),
        (ORT, op("onnx.my.Op", "opaque"), "f32 -> f32", "unchecked"),
        (ORT, op("onnx.com.microsoft.BiasSplitGelu", "opaque"), "f32 -> f32", "illegal"),
        ("ethos-u55", op("tosa.while_loop", "opaque"), "i32 -> i32", "illegal"),
        ("ethos-u85", op("tosa.while_loop", "opaque"), "i32 -> i32", "legal"),
        ("TOSA-1.0+INT", op("tosa.concat", "concat"), "i16 i16 i16 -> i16", "illegal"),
        ("ethos-u55", op("tosa.concat", "concat"), "i16 i16 i16 -> i16", "legal"),
        ("TOSA-1.1+FP", ops.TOSA_CAST, "bool -> f32", "legal"),
        ("TOSA-1.1+FP", ops.TOSA_ADD, "i64 i64 -> i64", "illegal"),
        ("TOSA-1.1+FP+int64", ops.TOSA_ADD, "i64 i64 -> i64", "legal"),
        # Ascend's tables are deny lists.
        ("ascend-910b", ops.ATEN_ADD, "f32 bf16 -> f32", "illegal"),
        ("ascend-910b", ops.ONNX_ADD, "f16 f16 -> f16", "illegal"),
        ("ascend-910b", ops.TOSA_ADD, "i32 i32 -> i32", "legal"),
        ("ascend-910b", ops.ONNX_WHERE, "bool bf16 bf16 -> bf16", "illegal"),
        ("ascend-950", ops.ONNX_WHERE, "bool bf16 bf16 -> bf16", "unchecked"),
        ("ascend-950", ops.ONNX_SOFTMAX, "f16 -> f16", "illegal"),
        ("ascend-910b", ops.ONNX_MATMUL, "bf16 bf16 -> bf16", "unchecked"),
        ("ascend-910b", ops.ONNX_CAST, "i32 -> f16", "legal"),
        ("ascend-950", ops.ONNX_CAST, "i32 -> f16", "illegal"),
        ("ascend-950", ops.ONNX_CAST, "f16 -> bf16", "unchecked"),
    ],
)
def test_verdict(target, use, dtypes, expected):
    assert verdict(load(target), use, dtypes) == expected


def test_the_runtime_widens_f16_but_not_bf16():
    widens = load(ORT).runtime_widens
    assert widens(op("onnx.Erf", "erf", version=18), signature("f16 -> f16"))
    assert not widens(op("onnx.Erf", "erf", version=18), signature("bf16 -> bf16"))
    assert not widens(op("onnx.Identity", "identity", version=18), signature("f16 -> f16"))


def test_an_op_that_only_the_runtime_can_widen_is_left_to_it():
    fixed = op("onnx.Erf", "fixed_kernel", version=18)
    assert verdict(load(ORT), fixed, "f16 -> f16") == "unchecked"
    assert verdict(load(ORT), fixed, "bf16 -> bf16") == "illegal"


@pytest.mark.parametrize(
    ("use", "dtypes", "sentence"),
    [
        (ops.ONNX_SOFTMAX, "bf16 -> bf16", "accepts: f32, f64."),
        (ops.ONNX_CAST, "f4e2m1 -> f32", "has no cast from f4e2m1."),
        (op("onnx.Upsample", "resize", version=13), "f32 -> f32", "up to opset 9, not at opset 13"),
        (op("onnx.Mish", "float_function", version=17), "f32 -> f32", "from opset 18, not at"),
        (op("onnx.ImageDecoder", "fixed_kernel", version=20), "u8 -> u8", "has no such op."),
    ],
)
def test_a_refusal_says_what_the_target_has_instead(use, dtypes, sentence):
    assert sentence in load(ORT).alternatives(use, signature(dtypes))


def test_accepted_names_dtypes_and_mixed_signatures():
    assert load(FP).accepted(ops.ONNX_LESS) == ["f16", "f32"]
    assert load(FP).accepted(op("tosa.matmul", "matmul", "A A -> T")) == ["f16 -> f16|f32", "f32"]
    assert "f16 -> i8|i16|i32|f32" in load(FP).accepted(ops.TOSA_CAST)
    assert load("TOSA-1.0+INT").accepted(op("tosa.exp", "exp")) == []


@pytest.mark.parametrize("name", ["any", FP, "ascend-910b", ORT])
@pytest.mark.parametrize(
    ("kernel", "dtypes"),
    [("matmul", "bf16"), ("onnx.MatMul", DType.BF16), (ops.ONNX_MATMUL, signature("bf16 -> bf16"))],
)
def test_one_more_kernel_changes_no_other_verdict(name, kernel, dtypes):
    base = load(name)
    derived = base.with_kernel(kernel, dtypes)
    for dtype in DType:
        use = f"{dtype} {dtype} -> {dtype}"
        if dtype is not DType.OPAQUE:
            expected = "legal" if dtype is DType.BF16 else verdict(base, ops.ONNX_MATMUL, use)
            assert verdict(derived, ops.ONNX_MATMUL, use) == expected


def test_a_derived_target_overrides_a_denial_and_leaves_its_base_alone():
    base = load("ascend-950")
    derived = base.with_cast("i32", DType.F16).with_kernel("add", "bf16")
    for use, dtypes in ((ops.ONNX_CAST, "i32 -> f16"), (ops.ATEN_ADD, "bf16 bf16 -> bf16")):
        assert (verdict(base, use, dtypes), verdict(derived, use, dtypes)) == ("illegal", "legal")


@pytest.mark.parametrize(("kernel", "dtypes"), [("ad", "f32"), ("add", "f33"), ("add", "f33 -> _")])
def test_a_mistyped_kernel_is_refused(kernel, dtypes):
    with pytest.raises(InputError, match="Did you mean"):
        load("any").with_kernel(kernel, dtypes)


@pytest.mark.parametrize("name", LISTED)
def test_a_target_pickles_after_use(name):
    target = load(name).with_kernel("add", "i4")
    assert verdict(target, ops.ONNX_ADD, "i4 i4 -> i4") == "legal"
    copy = pickle.loads(pickle.dumps(target))
    assert copy == target
    assert verdict(copy, ops.ONNX_ADD, "i4 i4 -> i4") == "legal"


def test_every_counterpart_is_a_real_op_of_a_real_kind():
    for kind, dialect, name in counterparts.PAIRS:
        assert kind in KINDS
        assert row_name(f"{dialect}.{name}") == f"{dialect}.{name}"


@pytest.mark.parametrize(
    "name",
    [
        "tosa-1.0+fp+int+CF+BF16",
        "TOSA-1.00.0+INT+FP+bf16+cf",
        "TOSA-1.0+PRO-INT+pro_fp+EXT-BF16+controlflow",
    ],
)
def test_tosa_is_named_in_any_order_and_form(name):
    assert load(name) == load("TOSA-1.0+INT+FP+bf16+cf")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("onnxruntime", "Did you mean 'onnxruntime-cpu'"),
        ("", "unknown target"),
        ("x" * 5000, "unknown target"),
        ("TOSA-0.80+BI", "Name TOSA 1.0 or 1.1"),
        ("TOSA-1.0", "has no profile"),
        ("TOSA-1.0+FP+bf61", "Did you mean 'bf16'"),
        ("TOSA-1.0+INT+bf16", r"bf16 needs \+FP"),
        ("TOSA-1.0+INT+int64", "int64 needs TOSA-1.1"),
    ],
    ids=lambda text: text[:30],
)
def test_an_unknown_target_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load(name)

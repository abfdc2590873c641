import pytest
from onnx import defs

from egraph.formats import read
from egraph.formats.onnx.runtime_table import contrib_schema
from egraph.formats.onnx.table import ROWS
from egraph.ir import KINDS, DType
from egraph.ir.dtypes import ONNX_CAST, ONNX_SATURATING_CAST
from egraph.numerics.analysis import infer
from tests.formats.onnx.graphs import last_node, model_of

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] far = {-9},
    int64[2] flat = {-1, 4}, int64[2] copying = {0, -1}, int64[3] thrice = {1, 1, 3},
    int64[2] pair = {1, 2}, int64 axis = {-2}, bool yes = {1}, bool no = {0}, float s = {0.5},
    float[3] scales = {1, 2, 3}>"""
INPUTS = "float[2,3,4] x, float16[3,3] h, int64[1] i, uint8[2] u, int16[0,2] empty, bool b"
NONSTANDARD = {"nonstandard": True}


def node_of(call, opset=21):
    return last_node(f"({INPUTS}) => (y) {CONSTANTS} {{ {call} }}", opset)


@pytest.mark.parametrize(
    ("opset", "call", "kind", "attributes"),
    [
        (21, "Transpose(x)", "transpose", {"perm": (2, 1, 0)}),
        (21, "Reshape(x, flat)", "reshape", {"shape": (-1, 4)}),
        (21, "Reshape(x, copying)", "reshape", {}),
        (21, "Unsqueeze(x, one)", "reshape", {}),
        (21, "Concat<axis=-1>(x, x)", "concat", {"axis": 2}),
        (21, "Tile(x, thrice)", "tile", {"repeats": (1, 1, 3)}),
        (21, "Slice(x, i, i, last)", "slice", {"axes": (2,)}),
        (21, "Slice(x, far, far, last, last)", "slice", {"axes": (2,)}),
        (
            21,
            "Slice(x, last, far, one, last)",
            "slice",
            {"axes": (1,), "starts": (-1,), "ends": (-9,), "steps": (-1,)},
        ),
        (21, "Pad(x, pair, s, last)", "pad", {"pads": ((0, 0), (0, 0), (1, 2))}),
        (21, 'Pad<mode="edge">(x, flat, , last)', "pad", {"mode": "edge"}),
        (
            10,
            "Pad<pads=[0,1,0,2], value=0.1>(h)",
            "pad",
            {"pads": ((0, 0), (1, 2)), "fill": 0.0999755859375},
        ),
        (10, "Clip<min=0.1>(h)", "clamp", {"low": 0.0999755859375, "high": float("inf")}),
        (21, "ReduceSum(x)", "reduce_sum", {"axes": (0, 1, 2), "keepdims": True}),
        (21, "ReduceSum<noop_with_empty_axes=1>(x)", "reduce_sum", {"keepdims": True}),
        (
            11,
            "ReduceMax<axes=[-1], keepdims=0>(x)",
            "reduce_max",
            {"axes": (2,), "keepdims": False},
        ),
        (21, "ReduceMax(empty)", "fixed_kernel", {}),
        (21, "ReduceL1(x, one)", "reduce_mean", {"axes": (1,), "keepdims": True} | NONSTANDARD),
        (
            21,
            "ArgMax<select_last_index=1>(x)",
            "argmax",
            {"axis": 0, "keepdims": True} | NONSTANDARD,
        ),
        (13, "Softmax(x)", "softmax", {"axis": 2}),
        (12, "Softmax<axis=1>(x)", "softmax", {}),
        (21, "CumSum<reverse=1>(x, axis)", "cumsum", {"axis": 1} | NONSTANDARD),
        (21, "Gemm<transB=1>(h, h)", "gemm", {"transpose_a": False, "transpose_b": True}),
        (21, "ConstantOfShape(pair)", "fill", {"fill": 0.0}),
        (21, "ScatterND(x, i, x)", "scatter", {}),
        (21, 'ScatterND<reduction="add">(x, i, x)', "scatter_add", {}),
        (21, 'ScatterND<reduction="max">(x, i, x)', "reduce_max", NONSTANDARD),
        (21, "Resize(x, , scales)", "rearrange", {}),
        (21, 'Resize<mode="linear">(x, , scales)', "resize", {}),
        (21, "Dropout(x)", "identity", {}),
        (21, "Dropout(x, s, no)", "rearrange", {}),
        (21, "Dropout(x, s, yes)", "random", {}),
        (21, "Dropout(x, s, b)", "random", {}),
        (21, "Sum(x, x)", "add", {}),
        (21, "Sum(x, x, x)", "float_function", {}),
        (21, "Mod<fmod=1>(x, x)", "fmod", {}),
        (21, 'BitShift<direction="RIGHT">(u, u)', "shift_right", {}),
        (21, 'Gelu<approximate="tanh">(x)', "gelu", NONSTANDARD),
        (21, "IsInf<detect_negative=0>(x)", "is_inf", NONSTANDARD),
        (21, "Shape<start=1>(x)", "shape", NONSTANDARD | {"axes": (1, 2)}),
        (21, "Cast<to=10>(x)", "cast", {"mode": ONNX_CAST}),
        (21, "Cast<to=17>(x)", "cast", {"mode": ONNX_SATURATING_CAST}),
        (21, "Cast<to=17, saturate=0>(x)", "cast", {"mode": ONNX_CAST}),
        (21, "Cast<to=8>(x)", "fixed_kernel", {}),
        (24, 'Cast<to=24, round_mode="up">(x)', "fixed_kernel", {}),
        (24, 'Cast<to=10, round_mode="up", saturate=1>(x)', "cast", {"mode": ONNX_CAST}),
        (24, 'CastLike<round_mode="up", saturate=1>(x, h)', "cast", {"mode": ONNX_CAST}),
        (21, "CastLike(x, h)", "cast", {"mode": ONNX_CAST}),
        (21, "QuantizeLinear(x, s)", "quantize", {}),
        (21, "QuantizeLinear<axis=-2>(x, scales)", "quantize", {"axis": 1}),
        (21, "QuantizeLinear<block_size=1>(x, x)", "quantize", {**NONSTANDARD, "blocks": (1, 1)}),
        (21, "com.microsoft.FastGelu(x)", "float_kernel", {}),
        (21, "local.Unknown(x)", "opaque", {}),
        (21, "Add(x, h)", "add", {}),
        (6, "Relu(x)", "opaque", {}),
        (999, "Relu(x)", "opaque", {}),
    ],
)
def test_kind_and_attributes(opset, call, kind, attributes):
    node = node_of(f"y = {call}", opset)
    assert (node.op.kind.name, node.attributes) == (kind, attributes)


def test_every_row_names_a_kind_and_an_op_that_exist():
    assert {row.kind for row in ROWS.values()} <= set(KINDS)
    newest = defs.onnx_opset_version()
    unknown = [
        name
        for name in ROWS
        for domain, _, op in [name.rpartition(".")]
        if not defs.has(op, domain) and not contrib_schema(domain, op, newest)
    ]
    assert unknown == []


def test_only_standard_ops_on_sequences_and_bodies_lack_a_row():
    lacking = {s.name for s in defs.get_all_schemas() if not s.domain} - set(ROWS)
    others = {name for name in lacking if "Sequence" not in name and "Optional" not in name}
    assert others == {"Constant", "If", "Loop", "Scan"}


def test_a_constant_operand_moves_into_its_attribute():
    assert node_of("y = Reshape(x, flat)").operands[1] is None
    assert node_of("y = Unsqueeze(x, one)").operands[1].load().tolist() == [1]


def test_fingerprints_hold_what_the_attributes_do_not():
    def fingerprint(call):
        return node_of(f"y = {call}").fingerprint

    assert fingerprint("Transpose<perm=[1,0,2]>(x)") is None
    assert fingerprint("Elu<alpha=1.0>(x)") != fingerprint("Elu<alpha=2.0>(x)")
    zero, negative = (f"ConstantOfShape<value=float[1] {{{z}}}>(pair)" for z in ("0.0", "-0.0"))
    assert fingerprint(zero) != fingerprint(negative)


def test_an_op_on_a_value_of_unknown_dtype_is_opaque():
    assert node_of("t = local.Unknown(x) y = Cast<to=1>(t)").op.kind.name == "opaque"


def test_quantized_codes_keep_their_dtype():
    op = node_of("y = QuantizeLinear(h, h)").op
    assert op.allowed[op.result_variable(0)] == {DType.U8}
    assert DType.F32 in op.allowed[op.operand_variable(0)]


def test_ops_allow_what_the_models_opset_does():
    assert DType.BF16 in node_of("y = Sqrt(x)", 13).op.allowed["T"]
    assert DType.BF16 not in node_of("y = Sqrt(x)", 12).op.allowed["T"]


def test_new_nodes_use_the_ops_that_were_read():
    program = read(model_of("(float[2] x) => (float16[2] y) { y = Cast<to=10>(x) }", 8))
    assert program.op("cast") is program.graphs[0].nodes[0].op
    assert program.op("select") is None
    assert program.op("not_equal") is None


def test_pads_axes_stay_i64():
    op = node_of("y = Pad(x, pair, s, i)").op
    assert op.allowed[op.operand_variable(3)] == {DType.I64}


@pytest.mark.parametrize("kind", ["add", "sub", "mul", "div", "maximum", "minimum"])
def test_new_nodes_can_do_arithmetic(kind):
    assert read(model_of("(float x) => (float y) { y = Neg(x) }")).op(kind).kind is KINDS[kind]


def test_a_random_op_draws_alike_in_every_dtype():
    half, single, shifted = (
        node_of(f"y = RandomNormalLike<{attributes}>(x)").fingerprint
        for attributes in ("dtype=10", "dtype=1", "dtype=1, mean=2.0")
    )
    assert half == single != shifted


@pytest.mark.parametrize(
    ("call", "low", "high"),
    [
        ("Shape<start=1>(x)", 3, 7),
        ("Shape<start=-2, end=-1>(x)", 3, 3),
        ("Shape<end=2>(x)", 0, 2**63 - 1),
        ("ArgMax<axis=2, select_last_index=1>(x)", 0, 6),
    ],
)
def test_sizes_and_positions_are_bounded_in_every_form(call, low, high):
    (values,) = infer(last_node(f"(float[n,3,7] x) => (y) {{ y = {call} }}"), {})
    assert (values.low, values.high) == (low, high)

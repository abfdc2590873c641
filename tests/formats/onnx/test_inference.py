import numpy as np
import pytest

from egraph.formats import read
from egraph.ir import DType, walk
from tests.formats.onnx.graphs import model_of, rebuilt, run


def values_of(text):
    graphs = walk(read(model_of(text)).graphs)
    return {v.name: v for graph in graphs for node in graph.nodes for v in node.results if v}


def test_sizes_are_followed_through_shape_arithmetic_and_not_written():
    text = """(float[batch,seq,8] x) => (y) <int64[2] heads = {2, 4}> {
        s = Shape<end=2>(x) t = Concat<axis=0>(s, heads) u = Reshape(x, t) y = Transpose(u) }"""
    assert values_of(text)["y"].shape == (4, 2, "seq", "batch")
    assert rebuilt(model_of(text)) == model_of(text)


@pytest.mark.parametrize(("mark", "inferred", "real"), [(-1, "batch", 3), (3, None, 1)])
def test_sizes_are_followed_through_torchscripts_expand_alone(mark, inferred, real):
    tail = " ".join(f"e{i + 1} = Neg(e{i})" for i in range(8))
    text = f"""(float[batch,4] x, float[1,1,8] token) => (e8)
        <int64[2] rest = {{{mark}, 8}}, int64 mark = {{{mark}}}> {{
        b = Shape<end=1>(x) s = Concat<axis=0>(b, rest) rank = Shape(s)
        ones = ConstantOfShape<value=int64[1] {{1}}>(rank) marks = Mul(ones, mark)
        is_kept = Equal(s, marks) t = Where(is_kept, ones, s) e0 = Expand(token, t) {tail} }}"""
    (result,) = run(model_of(text), x=np.zeros((3, 4), "f"), token=np.zeros((1, 1, 8), "f"))
    assert (values_of(text)["e8"].shape[0], result.shape) == (inferred, (real, 1, 8))


def test_dtypes_are_found_behind_contrib_ops():
    values = values_of("""(bfloat16[1,2,4] x, bfloat16[4] g) => (y) {
        n, , , sum = com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)
        c = Cast<to=10>(sum) e = Equal(c, c) y = Shape(e) }""")
    dtypes = [values[name].dtype for name in ("n", "sum", "c", "e", "y")]
    assert dtypes == [DType.BF16, DType.BF16, DType.F16, DType.BOOL, DType.I64]


def test_an_unknown_ops_result_takes_the_dtype_that_its_reader_needs():
    values = values_of("(float16[2] x) => (y) { t = local.Unknown(x) y = Add(t, x) }")
    assert values["t"].dtype is values["y"].dtype is DType.F16


def test_a_model_on_which_inference_fails_is_read():
    values = values_of("(float[2,3] x) => (y) { t = MatMul(x, x) y = Neg(t) }")
    assert (values["y"].dtype, values["y"].shape) == (DType.F32, None)


def test_a_default_that_callers_can_override_gives_no_size():
    values = values_of(
        "(float[6] x, int64[2] s) => (y) <int64[2] s = {1, 6}> { y = Reshape(x, s) }"
    )
    assert values["y"].static_shape is None


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("batch,4", ("batch", 4)), ("?,4", ("x.0", 4)), ("-1,4", ("x.0", 4)), ("8,4", (8, 4))],
)
@pytest.mark.parametrize("inner", ["<float[1,4] t, float[1,4] u>", "<float[1,4] u>", ""])
def test_annotations_from_before_the_inputs_were_edited_are_ignored(shape, expected, inner):
    body = "{ t = Relu(x) u = Neg(t) y = Abs(u) }"
    values = values_of(f"(float[{shape}] x) => (float[1,4] y) {inner} {body}")
    for name in "uy":
        assert values[name].shape == expected


def test_a_size_made_dynamic_is_noticed_where_inference_cannot_name_it():
    values = values_of("""(float[n,1,h] x) => (float[n,1,?] y) <float[n,1,1] t>
        { t = MaxPool<kernel_shape=[2]>(x) y = Neg(t) }""")
    assert not isinstance(values["t"].shape[2], int)


def test_an_annotation_is_only_an_estimate():
    values = values_of("""(float[n,m] x) => (float[n,7] y) <float[n,1] t, int64[1] a = {1}>
        { t = ReduceSum(x, a) y = local.Unknown(t) }""")
    assert (values["y"].shape, values["y"].estimate) == (None, ("n", 7))


def test_the_first_turns_shapes_are_not_believed_of_a_value_that_grows():
    values = values_of("""(float[1] x, int64 n) => (float[?] y) {
        y = Loop(n, , x) <body = turn (int64 i, bool go, float[1] v) => (bool on, float[2] next) {
            on = Identity(go) next = Concat<axis=0>(v, x) }> }""")
    assert values["next"].static_shape is None
    assert values["next"].dtype is DType.F32


def test_a_size_that_inference_of_attention_lacks_is_not_taken_for_zero():
    model = model_of(
        """(float[1,4,hidden] x, float[1,4,2] z) => (y) {
            a = Attention<q_num_heads=1, kv_num_heads=1>(x, x, x) y = Concat<axis=2>(a, z) }""",
        opset=23,
    )
    result = read(model).graphs[0].outputs[0]
    assert (result.dtype, result.static_shape) == (DType.F32, None)


def test_a_branch_of_unknown_shape_leaves_the_ifs_unknown():
    values = values_of("""(float[2,3] x, bool c) => (y) {
        t = If(c) <then_branch = a () => (float[2,3] p) { p = Neg(x) },
                   else_branch = b () => (q) { q = local.Unknown(x) }>
        u = Neg(t) v = Neg(u) w = Neg(v) z = Neg(w) y = Neg(z) }""")
    assert values["y"].shape is None


def test_sizes_that_an_earlier_inference_only_named_are_found():
    text = """(float[n,8] x) => (float[unk__2,unk__3] y) <float[unk__0,unk__1] t>
        { t = Neg(x) y = Transpose(t) }"""
    assert values_of(text)["y"].shape == (8, "n")
    assert rebuilt(model_of(text)) == model_of(text)


def test_sizes_are_followed_through_a_pad_as_torchscript_writes_it():
    values = values_of("""(float[2,5] x) => (y) <int64[2] last = {1, 2}, int64[1] two = {2},
        int64[2] rows = {-1, 2}, int64[1] back = {-1}, int64[1] far = {-99}, int64[1] zero = {0}> {
        rest = ConstantOfShape<value=int64[1] {0}>(two) all = Concat<axis=0>(last, rest)
        pairs = Reshape(all, rows) turned = Slice(pairs, back, far, zero, back)
        sides = Transpose(turned) pads = Reshape(sides, back) p = Pad(x, pads)
        a = Neg(p) b = Neg(a) c = Neg(b) d = Neg(c) y = Neg(d) }""")
    assert values["y"].shape == (2, 8)


@pytest.mark.parametrize(("batch", "rows"), [("1", 6), ("batch", "6 * batch")])
def test_the_open_size_of_a_reshape_follows_from_its_operand(batch, rows):
    values = values_of(f"""(float[{batch},6,seq,4] x) => (y) <int64[1] rest = {{-1}}> {{
        s = Shape<start=2>(x) t = Concat<axis=0>(rest, s) u = Reshape(x, t) y = Transpose(u) }}""")
    assert values["y"].shape == (4, "seq", rows)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Tile(x, twice)", ("batch", "2 * seq")),
        ("y = Tile(x, s)", ("batch * batch", "seq * seq")),
        ("p = Concat<axis=0>(twice, s) y = Pad(x, p)", ("2 * batch + 1", "2 * seq + 2")),
        ("t = Tile(x, twice) y = Concat<axis=1>(x, t)", ("batch", "3 * seq")),
        ("y = Flatten<axis=0>(x)", (1, "batch * seq")),
        ("y = Add(x, z)", ("'z.0' | batch", "seq")),
        ("t = local.Unknown(x) y = Tile(t, twice)", None),
    ],
)
def test_sizes_that_have_names_are_computed_with(body, shape):
    y = values_of(f"""(float[batch,seq] x, float[?,1] z) => (y)
        <int64[2] twice = {{1, 2}}, float[batch,seq] t> {{ s = Shape(x) {body} }}""")["y"]
    assert (y.shape, y.likely_shape) == (shape, shape or ("batch", "2 * seq"))


def test_nodes_that_differ_only_in_a_constant_or_a_size_are_told_apart():
    values = values_of("""(float[n,6] x, float[m,6] z) => (a, b, c, d)
        <int64[2] two = {-1, 2}, int64[2] pair = {-1, 2}, int64[2] three = {-1, 3}> {
        a = Reshape(x, two) b = Reshape(x, pair) c = Reshape(x, three) d = Reshape(z, two) }""")
    shapes = [values[name].shape for name in "abcd"]
    assert shapes == [("3 * n", 2), ("3 * n", 2), ("2 * n", 3), ("3 * m", 2)]


def test_a_resize_has_the_sizes_that_it_is_given():
    values = values_of("""(float[1,1,2,2] x, float[1,1,h,w] z) => (y) {
        tall = Concat<axis=2>(z, z) s = Shape(tall) y = Resize(x, , , s) }""")
    assert values["y"].shape == (1, 1, "2 * h", "w")


@pytest.mark.parametrize("operands", ["x, step, , length", "x, step, window"])
@pytest.mark.parametrize("attributes", ["", "<onesided=0>"])
def test_a_spectrum_of_an_open_length_has_its_other_sizes(operands, attributes):
    text = f"""(float[2,n,1] x, float[8] window) => (float[?,?,?,?] y)
        <int64 step = {{4}}, int64 length = {{8}}> {{ y = STFT{attributes}({operands}) }}"""
    (result,) = run(model_of(text), x=np.zeros((2, 16, 1), "f"), window=np.ones(8, "f"))
    assert values_of(text)["y"].shape == (2, None, *result.shape[2:])


def test_no_symbolic_inference_is_tried_on_sizes_that_depend_on_the_data(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "egraph.formats.onnx.symbolic_inference.infer_symbolically", lambda m: calls.append(m) or m
    )
    tail = " ".join(f"e{i + 1} = Neg(e{i})" for i in range(12))
    text = "(int64[n] x) => (e12) <int64 one = {{1}}> {{ {} e0 = Range(one, end, one) {} }}"
    values_of(text.format("end = ReduceMax<keepdims=0>(x)", tail))
    assert not calls
    values_of(text.format("s = Shape(x) end = ReduceProd<keepdims=0>(s)", tail))
    assert calls

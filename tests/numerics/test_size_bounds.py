"""What a range on a dimension proves, held against the values that ONNX Runtime computes."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from egraph.formats import read
from egraph.ir import DType, Node, Value
from egraph.ir.size_expressions import estimated
from egraph.numerics.analysis import analyse, infer
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.extents import extents_of
from egraph.numerics.values import ValueSet
from egraph.passes.interface import input_ranges
from tests.formats.onnx.graphs import model_of

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 seven = {7},
    int64 eight = {8}, int64 below = {-8}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] last = {-1}, int64[1] far = {9223372036854775807}, float scale = {8.0},
    float[1,1,3] w = {1, 2, 3}>"""
INPUTS = "float[batch,seq] x, float[batch,past] cache, int64[batch,seq] ids"
RANGES = {"seq": (3, 63), "past": (0, 20)}
LENGTH = "s = Shape(x) n = Gather(s, one)"
MASK = "b = Cast<to=9>(ids) m = Cast<to=7>(b)"
SECOND_SIZE = "u = Shape(t) y = Gather(u, one)"


def analysed(model, ranges):
    program = read(model)
    graph = program.graphs[0]
    return graph, analyse(program.graphs, input_ranges(graph, ranges), lambda _: True)


def check_on_runtime(model, ranges, feeds):
    """Every value and every size that the runtime computes is in its set."""
    graph, sets = analysed(model, ranges)
    values = [value for node in graph.nodes for value in node.results if value in sets]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options)
    for feed in feeds:
        for value, array in zip(values, session.run(None, feed), strict=True):
            assert ValueSet.of_array(array, value.dtype) <= sets[value], value
            for size, extent in zip(array.shape, extents_of(value, sets) or (), strict=False):
                assert size in extent, (value, array.shape)
    return sets[graph.outputs[0]]


def random_feeds(model, ranges, count=12):
    """The ends of the ranges come first."""
    random, inputs = np.random.default_rng(0), read(model).graphs[0].inputs
    names = sorted({dim for value in inputs for dim in value.shape if isinstance(dim, str)})
    for turn in range(count):
        ends = {name: ranges.get(name, (1, 300)) for name in names}
        sizes = {n: random.integers(low, high + 1) for n, (low, high) in ends.items()}
        if turn < 4:
            sizes |= {n: ends[n][turn >> at % 2 & 1] for at, n in enumerate(names) if n in ranges}
        shapes = {value: [sizes.get(dim, dim) for dim in value.shape] for value in inputs}
        yield {
            value.name: random.integers(turn % 2, 2, shape).astype(numpy_dtype(value.dtype))
            for value, shape in shapes.items()
        }


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("s = Shape(x) y = Gather(s, one)", 3, 63),
        ("s = Shape(x) y = Slice(s, last, far)", 3, 63),
        ("s = Shape(x) c = Shape(cache) t = Concat<axis=0>(s, c) y = Gather(t, last)", 0, 20),
        ("s = Shape(x) c = Shape(cache) t = Add(s, c) y = Gather(t, one)", 3, 83),
        ("s = Shape(x) t = Cast<to=6>(s) u = Gather(t, one) y = Cast<to=7>(u)", 3, 63),
        (f"{LENGTH} y = Range(zero, n, one)", 0, 62),
        (f"{LENGTH} t = Mul(n, n) y = Div(t, two)", 4, 1984),
        (f"{MASK} y = CumSum(m, one)", 0, 63),
        (f"{MASK} y = ReduceSum(m, second)", 0, 63),
        ("y = ArgMax<axis=1>(x)", 0, 62),
        ("t = Gather(x, zero) y = NonZero(t)", 0, 62),
        (f"r = Gather(x, zero) t = NonZero(r) {SECOND_SIZE}", 0, 63),
        (f"t = Concat<axis=1>(cache, x) {SECOND_SIZE}", 3, 83),
        (f"t = Slice(x, second, far, second) {SECOND_SIZE}", 2, 62),
        (f"t = Slice(x, first, last, second) {SECOND_SIZE}", 2, 62),
        (
            f"s = Shape<start=1>(x) r = Concat<axis=0>(second, s) t = Tile(x, r) {SECOND_SIZE}",
            9,
            3969,
        ),
        (
            "s = Shape<start=1>(cache) p = Concat<axis=0>(first, s, first, second) t = Pad(x, p) "
            + SECOND_SIZE,
            4,
            84,
        ),
        ("r = Unsqueeze(x, second) t = Conv(r, w) y = Shape<start=2>(t)", 1, 61),
        ("r = Unsqueeze(x, second) t = Conv<strides=[2]>(r, w) y = Shape<start=2>(t)", 1, 31),
        (
            "r = Unsqueeze(x, second) t = ConvTranspose<strides=[2], pads=[1,0]>(r, w) "
            "y = Shape<start=2>(t)",
            6,
            126,
        ),
        (
            f"""{LENGTH} r = Range(zero, n, one) c = Unsqueeze(r, second) d = Sub(c, r)
            p = Less(d, eight) q = Greater(d, below) near = And(p, q) a = Abs(d)
            v = Where(near, seven, a) f = Cast<to=1>(v) g = Div(f, scale) h = Log(g) e = Ceil(h)
            y = Cast<to=7>(e)""",
            -3,
            3,
        ),
    ],
)
def test_a_range_on_a_size_bounds_what_is_made_from_it(body, low, high):
    model = model_of(f"({INPUTS}) => (y) {CONSTANTS} {{ {body} }}")
    values = check_on_runtime(model, RANGES, random_feeds(model, RANGES))
    assert (values.low, values.high) == (low, high)


@pytest.mark.parametrize("ranges", [RANGES, {"past + seq": (3, 83)}, {"mask.0": (3, 83)}])
def test_an_input_may_declare_a_size_as_an_expression(ranges):
    model = model_of("""(float["past + seq"] mask) => (y) { t = Concat<axis=0>(mask, mask)
        y = Shape(t) }""")
    values = check_on_runtime(model, ranges, [{"mask": np.ones(n, "f")} for n in (3, 83)])
    assert (values.low, values.high) == (6, 166)


def test_a_product_of_sizes_needs_a_range_on_each():
    model = model_of(f"({INPUTS}) => (y) {CONSTANTS} {{ t = Reshape(x, last) y = Shape(t) }}")
    assert not check_on_runtime(model, RANGES, random_feeds(model, RANGES)).fits(DType.I32)
    ranges = RANGES | {"batch": (2, 4)}
    assert check_on_runtime(model, ranges, random_feeds(model, ranges)).high == 252


@pytest.mark.parametrize(
    "body",
    [
        # The annotation of `t` is stale.
        "t = Tile(x, k) y = Shape<start=1>(t)",
        # Where `seq` is 3, the size is -1 and takes what is left.
        """s = Shape<start=1>(x) d = Sub(s, four) p = Concat<axis=0>(d, second) r = Tile(x, k)
        u = Reshape(r, p) y = Shape<end=1>(u)""",
    ],
)
def test_what_only_looks_like_a_bounded_size_is_not_bounded(body):
    model = model_of(f"""(float[1,seq] x, int64[2] k) => (y)
        <float[1,seq] t, int64[1] four = {{4}}, int64[1] second = {{1}}> {{ {body} }}""")
    feed = {"x": np.ones((1, 3), "f"), "k": np.array([1, 100])}
    assert 300 in check_on_runtime(model, {"seq": (3, 63)}, [feed])


def test_a_size_that_inference_makes_up_is_not_taken_for_that_of_an_input():
    model = model_of("""(float[unk__0] x, float[9] z, bool[9] keep) => (y)
        { n = Neg(x) t = Compress(z, keep) y = Shape(t) }""")
    feed = {"x": np.ones(1, "f"), "z": np.ones(9, "f"), "keep": np.ones(9, bool)}
    assert 9 in check_on_runtime(model, {"unk__0": (1, 2)}, [feed])


@pytest.mark.parametrize(
    ("dim", "high"), [("seq", 63), ("past + seq", 83), (estimated("seq"), None)]
)
def test_a_new_node_is_bounded_by_the_names_in_its_operands_shape(dim, high):
    graph, sets = analysed(model_of(f"({INPUTS}) => (y) {{ y = Shape(x) }}"), RANGES)
    result = Value("", DType.I64, (1,))
    (values,) = infer(Node(graph.nodes[0].op, [Value("", DType.F16, (dim,))], [result]), sets)
    assert values.high == (high or 2**63 - 1)


def test_every_set_holds_on_an_exported_model():
    model = onnx.load(Path(__file__).parents[2] / "examples/models/gpt2_fp16.onnx")
    ranges = {"seq": (1, 32)}
    check_on_runtime(model, ranges, random_feeds(model, ranges, count=4))
    graph, sets = analysed(model, ranges)
    counted = [node.result for node in graph.nodes if node.op.kind.name in ("range", "shape")]
    assert counted
    assert all(sets[value].fits(DType.I16) for value in counted)


def random_sizing(random):
    """A model that resizes a matrix again and again, by arithmetic on its sizes."""
    lines, sizes, matrices = [], [], ["x"]

    def add(call):
        lines.append(f"v{len(lines)} = {call}")
        return f"v{len(lines) - 1}"

    def number(low, high):
        return add(f"Constant<value=int64[1] {{{random.integers(low, high + 1)}}}>()")

    def size():
        return random.choice(sizes) if random.random() < 0.6 else number(-4, 6)

    def positive():
        return add(f"Max({size()}, {number(1, 2)})")

    def joined(*parts):
        return add(f"Concat<axis=0>({', '.join(parts)})")

    steps = [
        lambda t: f"Slice({t}, {size()}, {size()}, second, {number(1, 3)})",
        lambda t: f"Slice({t}, {size()}, far, second)",
        lambda t: f"Pad({t}, {joined('first', positive(), 'first', number(-1, 3))})",
        lambda t: f"Tile({t}, {joined('second', add(f'Min({positive()}, {number(1, 3)})'))})",
        lambda t: f"Concat<axis=1>({t}, {random.choice(matrices)})",
        lambda t: f"Add({t}, {add(f'Slice({t}, first, {number(1, 1)}, second)')})",
        lambda t: f"ConstantOfShape({joined('second', positive())})",
        lambda t: f"Reshape({add(f'Concat<axis=0>({t}, {t})')}, {joined('second', 'last')})",
        lambda t: f"Expand({add(f'ReduceSum({t}, second)')}, {joined('second', positive())})",
    ]
    for _ in range(5):
        sizes.append(add(f"Shape<start=1>({matrices[-1]})"))
        sizes.append(add(f"{random.choice(['Add', 'Sub', 'Mul', 'Min'])}({sizes[-1]}, {size()})"))
        sizes.append(add(f"Div({size()}, {positive()})"))
        resized = add(random.choice(steps)(matrices[-1]))
        # One more column keeps it from being empty.
        matrices.append(add(f"Pad({resized}, {joined(*['first'] * 3, 'second')})"))
    body = " ".join(lines)
    return model_of(f"(float[1,n] x) => (y) {CONSTANTS} {{ {body} y = Size({matrices[-1]}) }}")


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_on_sizes_stays_in_its_sets(seed):
    random = np.random.default_rng(seed)
    low = int(random.integers(1, 6))
    model, ranges = random_sizing(random), {"n": (low, low + int(random.integers(3)) * 2)}
    check_on_runtime(model, ranges, random_feeds(model, ranges, count=6))

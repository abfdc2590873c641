"""Every two dtypes or layouts that a rule may exchange give the same bits on ONNX Runtime."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from itertools import pairwise

import numpy as np
import onnx
import pytest

import egraph
from egraph import formats, targets
from egraph.formats.onnx.protos import CODES
from egraph.formats.onnx.table import ROWS
from egraph.ir import KINDS, NUMERIC, DType, NotEvaluableError, Role, Trait, Value
from egraph.ir.dtypes import ONNX_CAST
from egraph.ir.edit import version_of
from egraph.numerics.analysis import analyse
from egraph.numerics.casts import convert, numpy_dtype
from egraph.numerics.samples import edge_values
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity, variants
from egraph.rules.permuting import permuted
from egraph.targets import Verdict
from egraph.targets.departures import departs
from egraph.targets.runtime_patterns import merges_wrongly
from tests.oracle import same_bits
from tests.support import ORT, runtime_session

OPSET = 24
DTYPES = [dtype for dtype in NUMERIC if dtype in CODES and dtype.bits >= 8]
# The last size reaches both the vector loop of a kernel and its scalar tail.
SHAPE = (3, 5, 37)
# a, b and c have that shape, r is a row and s and t are scalars. m and k are masks, i indices.
MANY = 999
OTHER_POOLS = {"m": np.array([False, True]), "k": np.array([False, True]), "i": np.arange(3)}
CASTS = [*map(DType.parse, ("bool", "i8", "u8", "i32", "u32", "i64", "f16", "bf16", "f32", "f64"))]
OPERANDS = dict.fromkeys("abcmi", SHAPE) | {"r": SHAPE[-1:], "s": (), "t": ()}
OPERANDS |= {"p": (1, 4, 2, 6), "q": (3, 5), "v": (2,), "k": (3, 5, 1)}
CONSTANTS = """<int64 zero = {0}, int64 two = {2}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] last = {2}, int64[2] flat = {15, 37}, int64[3] twice = {1, 2, 1},
    int64[4] wide = {2, 1, 1, 1}, int64[6] pads = {0, 0, 1, 0, 1, 2}, int64[2, 1] rows = {2, 0},
    int64[3, 1] all = {2, 0, 1}, int64[5] lengths = {1, 2, 3, 2, 1}, float[3] scales = {1, 1, 2},
    bool[3] some = {1, 0, 1}>"""
WRITTEN_OUT = """Where(m,a,b) Where(m,s,b) Where(k,a,s)
    Clip(a,s,t) Clip(a,s) Mod<fmod=1>(a,b)
    Mod(a,b) Max(a,b,c) Sum(a,b,c)
    BitShift<direction="LEFT">(a,b) BitShift<direction="RIGHT">(a,b) CumSum(a,zero) CumSum(a,two)
    MatMul(a,r) Einsum<equation="ijk,ijk->ij">(a,b) TopK(a,last) MaxPool<kernel_shape=[3]>(a)
    GlobalMaxPool(a) NonZero(a) Trilu(a) Unique(a) Softmax(a) LogSoftmax(a) Reshape(a,flat)
    Unsqueeze(a,first) Squeeze(a) Flatten(a) Slice(a,first,last,last) Gather(a,last)
    GatherElements(a,i) GatherND(a,rows) Transpose<perm=[2,0,1]>(a) Concat<axis=2>(a,b)
    Split<num_outputs=1>(a) Pad(a,pads) Pad(a,pads,s) Pad<mode="edge">(a,pads) Tile(a,twice)
    Expand(a,wide) ScatterElements(a,i,b) ScatterElements<reduction="add">(a,i,b) ScatterND(a,all,b)
    ScatterElements<reduction="max">(a,i,b) ScatterND<reduction="mul">(a,all,b)
    ScatterND<reduction="min">(a,all,b) Compress<axis=0>(a,some) ReverseSequence(a,lengths)
    Resize(a,,scales) CenterCropPad<axes=[0,1]>(a,flat) TensorScatter(a,b) Shape(a) Size(a)
    ConstantOfShape(flat) EyeLike(q) DepthToSpace<blocksize=2>(p)
    SpaceToDepth<blocksize=2>(p) OneHot(i,two,v)"""


def uses():
    for name, row in ROWS.items():
        if not onnx.defs.has(name, OPSET) or row.kind == "cast":
            continue
        schema = onnx.defs.get_schema(name, OPSET)
        if name.startswith("Reduce"):
            yield from (f"{name}(a{axes})" for axes in (",first", ",last", ""))
        elif name.startswith("Arg"):
            yield from (f"{name}<axis={axis}>(a)" for axis in (0, 2))
        elif Trait.ELEMENTWISE in KINDS[row.kind].traits and name not in (
            "Where",
            "BitShift",
            "Mod",
        ):
            is_unary = schema.max_input == 1 or name == "Clip"
            operands = ["a"] if is_unary else ["a,b", "a,r", "a,s", "s,a"][: 4 - (name == "PRelu")]
            yield from (f"{name}({names})" for names in operands)
    yield from WRITTEN_OUT.split()


def pools(dtype):
    """Numbers of each class that a kernel may treat in a way of its own."""
    edges = edge_values(dtype)
    if not dtype.is_float:
        # The runtime crashes on the least integer over -1, and refuses to divide by 0.
        edges = edges[~np.isin(edges.astype(float), [0, -1])] if dtype.is_integer else edges
        return [np.array([1, 1, 1, 1, 1, 1, 2, 3]).astype(edges.dtype), edges]
    wide = edges.astype(float)
    small = [-3, -1, 0.5, 1, 2, 6]
    classes = [[1, 2, 3, 5], [0, -0.0, 1, -1], [0, -0.0], [np.inf, -np.inf, 1], [-np.inf], [np.inf]]
    classes += [
        [*small, np.nan],
        np.linspace(-4, 4, MANY) ** 3,
        wide[np.isfinite(wide) & (wide != 0)],
    ]
    return [np.array(numbers).astype(edges.dtype) for numbers in classes]


def program_of(use, dtype):
    element = onnx.TensorProto.DataType.Name(CODES[dtype]).lower()
    types = {"m": "bool", "k": "bool", "i": "int64"}
    read = use.partition("(")[2].rstrip(")").split(",")
    inputs = [
        f"{types.get(x, element)}{list(OPERANDS[x]) or ''} {x}" for x in read if x in OPERANDS
    ]
    results = "y, indices" if use.startswith("TopK") else "y"
    text = f"""<ir_version: 10, opset_import: ["" : {OPSET}]>
        g ({", ".join(inputs)}) => ({results}) {CONSTANTS} {{ {results} = {use} }}"""
    return formats.read(onnx.parser.parse_model(text))


def kernel(program, node):
    """A function that runs this version of the program's node, alone."""
    inputs = [value for value in node.reads() if not value.load]
    graph = program.graphs[0]
    model = program.build([replace(graph, inputs=inputs, nodes=[node], outputs=node.results)])
    ends = zip([*inputs, *node.results], [*model.graph.input, *model.graph.output], strict=True)
    for value, info in ends:
        info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, CODES[value.dtype], None))
    run = runtime_session(model, optimizes=False)
    return lambda arrays: run({i.name: x for i, x in zip(model.graph.input, arrays, strict=True)})


def retyped(value, dtype):
    if value is None or value.dtype is dtype:
        return value
    load = value.load and (lambda: value.load().astype(numpy_dtype(dtype)))
    return Value(f"{value.name}_{dtype}", dtype, value.shape, load)


class Use:
    """One op in one dtype, and the other forms of it that a target lets the rules make."""

    def __init__(self, text, dtype, target):
        self.text, self.dtype, self.target = text, dtype, target
        self.program = program_of(text, dtype)
        self.node = self.program.graphs[0].nodes[-1]
        self.in_dtypes, self.in_layout = cache(self._in_dtypes), cache(self._in_layout)

    def is_legal(self, signature):
        op = self.node.op
        return op.admits(signature) and self.target.judge(op, signature) is Verdict.LEGAL

    def disagreements(self):
        """Each form that gives other bits on the runtime, or does not run."""
        node, generator = self.node, np.random.default_rng(0)
        is_float_mod = self.text.startswith("Mod(") and self.dtype.is_float
        if self.program.repairs or is_float_mod or not self.is_legal(node.signature):
            return
        own = kernel(self.program, node)
        inputs = [value for value in node.reads() if not value.load]
        for pool in pools(self.dtype):
            numbers = {value: OTHER_POOLS.get(value.name, pool) for value in inputs}
            given = {value: ValueSet.of_array(numbers[value], value.dtype) for value in inputs}
            sets = analyse(self.program.graphs, given, lambda _: True)
            forms = [*self._other_dtypes(sets), *self._other_layouts(sets)]
            # A scalar takes one number a turn, and a kernel's scalar tail three.
            for _ in range(60 if len(pool) == MANY else 8) if forms else ():
                arrays = {v: np.asarray(generator.choice(numbers[v], v.shape)) for v in inputs}
                expected = own(arrays.values())
                yield from (name for name, agrees in forms if not agrees(arrays, expected))

    def _departs(self, signature, sets, change):
        return departs([self.target], self.node, signature, sets, change)

    def _other_dtypes(self, sets):
        if not self._departs(self.node.signature, sets, "dtype"):
            for signature, fidelity in variants(self.node, sets, DTYPES, is_lacking=False):
                if self.is_legal(signature) and not self._departs(signature, sets, "dtype"):
                    yield f"{self.text} as {signature}", self.in_dtypes(signature, fidelity)

    def _other_layouts(self, sets):
        if not self._departs(self.node.signature, sets, "layout"):
            for agrees in filter(None, map(self.in_layout, [(2, 0, 1), (0, 2, 1)])):
                yield f"{self.text} on {self.dtype}, transposed", agrees

    def _in_dtypes(self, signature, fidelity):
        node = self.node
        operands = list(map(retyped, node.operands, signature.operands))
        version = version_of(node, operands, list(map(retyped, node.results, signature.results)))
        try:
            run = kernel(self.program, version)
        except Exception:  # The runtime's errors share no other base.
            return lambda *_: False

        def cast(array, old, new):
            return convert(array, old.dtype, new.dtype, self.program.cast_mode)

        def agrees(arrays, expected):
            pairs = zip(node.reads(), version.reads(), strict=True)
            actual = run([cast(arrays[old], old, new) for old, new in pairs if old in arrays])
            if fidelity is Fidelity.NARROWER:
                return same_bits(actual, list(map(cast, expected, node.results, version.results)))
            return same_bits(list(map(cast, actual, version.results, node.results)), expected)

        return agrees

    def _in_layout(self, axes):
        found = permuted(self.node, axes, may_reorder_sums=False)
        if found is None:
            return None
        pairs = zip(self.node.operands, found.node.operands, strict=True)
        found.node.operands = [old if old and old.load else new for old, new in pairs]
        run = kernel(self.program, found.node)

        def agrees(arrays, expected):
            moved = [
                x.reshape(how.aligned or x.shape).transpose(how.permutation) if how else x
                for value, how in zip(self.node.reads(), found.arrangements, strict=True)
                if (x := arrays.get(value)) is not None
            ]
            return same_bits(run(moved)[0], expected[0].transpose(axes))

        return agrees


def disagreements(text, target):
    return {name for dtype in DTYPES for name in Use(text, dtype, target).disagreements()}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", uses())
def test_no_exchange_changes_a_result(text):
    assert disagreements(text, targets.load(ORT)) == set()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "text", ["Sign(a)", "ReduceSum(a,last)", "ReduceMax(a,last)", "Max(a,b)", "Log(a)", "Selu(a)"]
)
def test_the_sweep_finds_a_departure_that_the_target_leaves_out(text):
    target = targets.load(ORT)
    rows = tuple(row for row in target.rows if row.verb != "departs")
    assert disagreements(text, replace(target, rows=rows))


def test_every_op_that_a_rule_may_retype_or_transpose_is_swept():
    swept = {re.match(r"\w+", text)[0] for text in uses()}
    exact = Trait.ELEMENTWISE | Trait.CORRECTLY_ROUNDED | Trait.INTEGRAL
    missing = {
        name
        for name, row in ROWS.items()
        if onnx.defs.has(name, OPSET) and not onnx.defs.get_schema(name, OPSET).deprecated
        if (kind := KINDS[row.kind]).role in (Role.LAYOUT, Role.SELECTION, Role.COMPARISON)
        or (kind.role is Role.ARITHMETIC and kind.traits & exact)
    }
    assert missing - swept == {"Range"}  # Its operands set a size, so they cannot be edge values.


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", CASTS)
def test_two_casts_in_a_row_are_both_made_unless_the_target_says_otherwise(source):
    def chain(*dtypes):
        graph = egraph.GraphBuilder()
        x = graph.input("x", str(dtypes[0]), ["n"])
        # The runtime merges no cast that gives an output.
        return graph.build(y=reduce(lambda y, to: y.cast(str(to)), dtypes[1:], x).reshape(-1))

    def defined(array, *dtypes):
        def is_defined(x):
            with suppress(NotEvaluableError):
                for old, new in pairwise(dtypes):
                    x = convert(x, old, new, ONNX_CAST)
                return True

        return array[[bool(is_defined(x)) for x in array[:, None]]]

    for middle in CASTS:
        first = runtime_session(chain(source, middle))
        edges = defined(edge_values(source), source, middle)
        for last in CASTS:
            model = chain(source, middle, last)
            casts = formats.read(model).graphs[0].nodes[:2]
            if not merges_wrongly(*casts):
                x = defined(edges, source, middle, last) if last.is_integer else edges
                expected = runtime_session(chain(middle, last))({"x": first({"x": x})[0]})
                assert same_bits(runtime_session(model)({"x": x}), expected), (middle, last)

"""Which ops cross a rescale, and what is known of its results."""

import numpy as np
import pytest

import egraph
from egraph.numerics.analysis import analyse
from egraph.numerics.evaluator import evaluate_graph
from tests.formats.tosa.mlir_tools import read, run, same_bits, validate
from tests.formats.tosa.models import function, rescale
from tests.formats.tosa.test_fusion import CONSTANTS, widened

TARGET = "TOSA-1.0+INT"
INPUT = np.random.default_rng(0).integers(-(2**12), 2**12, (2, 3, 4))

#: Ops that keep part of `%r: i8[2,3,4]`, and ops that keep all of `%x: i32[2,3,4]`.
SHRINKING = {
    "slice": ["%a = shape 0, 1, 0", "%n = shape 1, 1, 4", "%y = slice %r, %a, %n -> i8[1,1,4]"],
    "gather": ["%i = const [[2], [0]] -> i32[2,1]", "%y = gather %r, %i -> i8[2,1,4]"],
}
COPYING = {
    "reverse": ["%v = reverse %x {axis = 1 : i32} -> i32[2,3,4]"],
    "tile": ["%n = shape 1, 2, 1", "%v = tile %x, %n -> i32[2,6,4]"],
}


def rescaled(operand, shape, shifts, zero_point=0):
    """The lines that give %r. Several shifts make it per channel."""
    attributes = rescale(per_channel=len(shifts) > 1)
    return [
        f"%m = const 1518500250 -> i32[{len(shifts)}]",
        f"%s = const {shifts} -> i8[{len(shifts)}]",
        "%zi = const 0 -> i32[1]",
        f"%zo = const {zero_point} -> i8[1]",
        f"%r = rescale {operand}, %m, %s, %zi, %zo {attributes} -> i8[{shape}]",
    ]


def ops_left(*lines):
    """In order, once MLIR has validated the optimum and run it to the same bits."""
    text = function("%x: i32[2,3,4]", *lines)
    output = egraph.optimize(read(text), target=TARGET).model
    validate(output, TARGET)
    assert same_bits(*run(output, [INPUT]), *run(text, [INPUT]))
    return [node.op.name for node in read(output).graphs[0].nodes]


@pytest.mark.parametrize("zero_point", [0, -7])
@pytest.mark.parametrize(
    ("perm", "shifts", "transposes"),
    [
        ("1, 0, 2", [36, 37, 38, 39], 0),
        ("0, 2, 1", [36, 37, 38], 2),
        ("0, 2, 1", [36], 0),
        ("0, 2, 1", [30], 0),
    ],
    ids=["channels stay", "channels move", "per tensor", "short shift"],
)
def test_transposes_cancel_unless_they_move_the_channels(perm, shifts, transposes, zero_point):
    shape = ",".join(str(INPUT.shape[int(axis)]) for axis in perm.split(","))
    left = ops_left(
        f"%t = transpose %x {{perms = array<i32: {perm}>}} -> i32[{shape}]",
        *rescaled("%t", shape, shifts, zero_point),
        f"%y = transpose %r {{perms = array<i32: {perm}>}} -> i8[2,3,4]",
        "%y",
    )
    assert left.count("transpose") == transposes


@pytest.mark.parametrize(("shifts", "reshapes"), [([36], 0), ([36, 37], 2)])
def test_reshapes_cancel_across_one_scale(shifts, reshapes):
    left = ops_left(
        "%a = shape 12, 2",
        "%b = shape 2, 3, 4",
        "%t = reshape %x, %a -> i32[12,2]",
        *rescaled("%t", "12,2", shifts, -7),
        "%y = reshape %r, %b -> i8[2,3,4]",
        "%y",
    )
    assert left.count("reshape") == reshapes


@pytest.mark.parametrize("shift", [30, 36])
def test_a_scalar_is_rescaled_though_its_multiplier_has_an_axis(shift):
    text = function("%x: i32[]", *rescaled("%x", "", [shift]), "%r")
    assert egraph.optimize(read(text), target=TARGET).model == text


@pytest.mark.parametrize("op", SHRINKING)
def test_only_what_is_kept_is_rescaled(op):
    assert ops_left(*rescaled("%x", "2,3,4", [36], -7), *SHRINKING[op], "%y") == [op, "rescale"]


@pytest.mark.parametrize(("op", "shape"), [("reverse", "2,3,4"), ("tile", "2,6,4")])
def test_elements_are_moved_once_they_are_narrow(op, shape):
    assert ops_left(*COPYING[op], *rescaled("%v", shape, [36], -7), "%r") == ["rescale", op]


@pytest.mark.parametrize(("shift", "first"), [(32, "rescale"), (31, "slice")])
def test_a_rescale_never_meets_a_discarded_element_that_it_is_undefined_on(shift, first):
    lines = "%a = shape 0, 0, 0", "%n = shape 2, 3, 3", "%v = slice %x, %a, %n -> i32[2,3,3]"
    assert ops_left(*lines, *rescaled("%v", "2,3,3", [shift]), "%r")[0] == first


@pytest.mark.parametrize(
    ("shifts", "flags", "first"),
    [
        ([30], {}, "reduce_max"),
        ([30], {"input_unsigned": True}, "rescale"),
        ([30, 31, 32, 33], {"per_channel": True}, "rescale"),
    ],
    ids=["signed", "unsigned", "per channel"],
)
def test_a_maximum_crosses_only_a_rescale_that_keeps_the_order(shifts, flags, first):
    text = function(
        "%x: i8[64,4]",
        f"%m = const 1073741824 -> i32[{len(shifts)}]",
        f"%s = const {shifts} -> i8[{len(shifts)}]",
        "%zi = const 0 -> i8[1]",
        "%zo = const 0 -> i16[1]",
        f"%r = rescale %x, %m, %s, %zi, %zo {rescale(**flags)} -> i16[64,4]",
        "%y = reduce_max %r {axis = 1 : i32} -> i16[64,1]",
        "%y",
    )
    assert egraph.optimize(read(text), target=TARGET).graphs[0].nodes[0].op.name == first


@pytest.mark.parametrize("seed", range(12))
def test_ranges_through_rescale_and_table_hold_every_result_and_are_tight(seed):
    random = np.random.default_rng(seed)
    low, high = sorted(random.integers(-128, 128, 2).tolist())
    attributes = rescale(["SINGLE_ROUND", "DOUBLE_ROUND"][seed % 2])
    program = read(
        function(
            "%x: i8[256]",
            f"%m = const {random.integers(1 << 30, 1 << 31)} -> i32[1]",
            f"%s = const {random.integers(8, 36)} -> i8[1]",
            f"%z = const {random.integers(-128, 128)} -> i8[1]",
            "%z32 = const 0 -> i32[1]",
            f"%entries = const {random.integers(-40, 90, 256).tolist()} -> i8[256]",
            f"%c = clamp %x {{min_val = {low} : i8, max_val = {high} : i8}} -> i8[256]",
            f"%wide = rescale %c, %m, %s, %z, %z32 {attributes} -> i32[256]",
            f"%narrow = rescale %c, %m, %s, %z, %z {attributes} -> i8[256]",
            "%t = table %c, %entries -> i8[256]",
            "%wide, %narrow, %t",
        )
    )
    (graph,), sets = program.graphs, analyse(program.graphs, {}, lambda _: True)
    results = evaluate_graph(graph, [np.arange(-128, 128, dtype=np.int8)], (), program)
    for value, array in zip(graph.outputs, results, strict=True):
        assert 0 <= int(array.min()) - sets[value].low <= 1
        assert 0 <= sets[value].high - int(array.max()) <= 1


def test_a_choice_between_two_that_are_rescaled_alike_comes_first():
    text = function(
        "%a: i8[64], %b: i8[64], %mask: i1[64]",
        *CONSTANTS,
        *(widened("%c", "%a", "64"), widened("%d", "%b", "64")),
        "%y = select %mask, %c, %d -> i32[64]",
        "%y",
    )
    output = egraph.optimize(read(text), target=TARGET).model
    validate(output, TARGET)
    assert [node.op.name for node in read(output).graphs[0].nodes] == ["select", "rescale"]

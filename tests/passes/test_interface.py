import numpy as np
import onnx
import pytest

import egraph
from egraph.formats import read
from egraph.passes.interface import promises
from tests.support import ORT, count, optimized, pipeline, run_on_runtime
from tests.verification.models import model


def cache_step():
    graph = egraph.GraphBuilder()
    past, new = graph.input("past.0", "bf16", ["n"]), graph.input("new", "f32", [1])
    present = graph.op("Concat", past, new.cast("bf16"), axis=0)
    return graph.build(**{"present.0": present, "total": present.op("ReduceSum").cast("f32")})


def test_io_dtype_retypes_what_matches_and_keeps_the_rounding():
    result = egraph.optimize(cache_step(), ORT, io_dtypes={"p*.0": "float32"})
    onnx.checker.check_model(result.model, full_check=True)
    feeds = {"past.0": np.float32([1, 257]), "new": np.float32([3.1415927])}
    present, _ = run_on_runtime(result.model, feeds)
    assert (present.dtype, present.tolist()) == (np.float32, [1, 256, 3.140625])
    assert "'past.0', 'present.0' as f32" in str(result)


def test_a_retyped_cache_is_not_cast_at_all_when_relaxed():
    assert (
        count(egraph.optimize(cache_step(), ORT, "relaxed", io_dtypes={"p*": "f32"}), "cast") == 0
    )


def test_a_kept_value_stays_though_nothing_needs_it():
    model = pipeline("x:f16 | cast f32 | cast f16 | Exp")
    name = model.graph.node[0].output[0]
    result = egraph.optimize(model, "any", keep=[name])
    assert [(v.name, str(v.dtype)) for v in result.graphs[0].kept] == [(name, "f32")]
    assert name in {output for node in result.model.graph.node for output in node.output}


def test_sizes_feed_costs_and_never_proofs():
    chain = "x:f32['n'] | Shape | cast i8 | cast f32"
    assert optimized(chain, dims={"n": 4}) == "x | Shape | cast i8 | cast f32"


def test_a_range_is_listed_as_an_assumption():
    result = egraph.optimize(pipeline("x:i64 | cast i8 | cast f32"), ranges={"x": (0, 9)})
    assert result.summary().assumptions == ["'x' lies in 0:9"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranges": {"nwe": (0, 1)}}, "--range 'nwe' names no input.*Did you mean 'new'"),
        ({"ranges": {"new": (1, 0)}}, "--range 'new': the range 1:0 is empty"),
        ({"keep": ["totl"]}, "--keep 'totl' names no value.*Did you mean 'total'"),
        ({"dims": {"m": 3}}, "--dim 'm' names no dimension"),
        ({"io_dtypes": {"future*": "f32"}}, "names no input or output"),
        ({"io_dtypes": {"new": "string"}}, "no cast leads there"),
        ({"io_dtypes": {"total": "f16"}, "keep": ["total"]}, "disagree"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, message):
    with pytest.raises(egraph.InputError, match=message):
        egraph.optimize(cache_step(), **options)


def promised(ranges):
    inputs = 'int64[batch,seq] ids, int64[?,"seq + 1",8] mask, int64[n] n'
    return promises(read(model(f"({inputs}) => (y)", "y = Neg(n)")).graphs[0], ranges)


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        ({"seq": (1, 63)}, ["the size 'seq' lies in 1:63", "the size 'seq + 1' lies in 2:64"]),
        ({"ids.0": (1, 4)}, ["the size 'batch' lies in 1:4"]),
        ({"mask.0": (1, 4.5)}, ["the size 'mask.0' lies in 1:4"]),
        ({"b*": (1, 4)}, ["the size 'batch' lies in 1:4"]),
        ({"*": (0, 1)}, ["'*' lies in 0:1"]),
        ({"n": (0, 1), "n.0": (2, 3)}, ["'n' lies in 0:1", "the size 'n' lies in 2:3"]),
    ],
)
def test_a_range_names_an_input_or_else_a_size(ranges, expected):
    assert promised(ranges) == expected


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"seq": (-1, 5)}, "'seq': a size cannot be negative"),
        ({"seq": (5, 1)}, "'seq': the range 5:1 is empty"),
        ({"mask.2": (1, 9)}, "not open. It is 8"),
        ({"mask[0]": (1, 9)}, "no open size of an input. Did you mean 'mask"),
    ],
)
def test_a_bad_range_on_a_size_is_refused(ranges, message):
    with pytest.raises(egraph.InputError, match=message):
        promised(ranges)

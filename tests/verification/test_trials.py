import numpy as np

from egraph import formats
from egraph.ir.sizes import Sizes
from egraph.numerics.samples import edge_values
from egraph.numerics.values import ValueSet
from egraph.verification import verify
from egraph.verification.trials import Trials
from tests.verification.models import chain, model


def arrays_for(proto):
    """For each input, its array in every trial."""
    graph = formats.read(proto).graphs[0]
    domains = {value: ValueSet.of(value.dtype) for value in graph.inputs}
    trials = list(Trials(graph, domains, {}, Sizes([graph], default=8), 0)(edge_values=True))
    return {value.name: [trial.arrays[value] for trial in trials] for value in graph.inputs}


def test_even_a_tiny_input_meets_every_edge_value():
    proto = chain("float16", "float", shape="[2]")
    edges = edge_values(formats.read(proto).graphs[0].inputs[0].dtype)
    assert {x.tobytes() for x in edges} <= {x.tobytes() for x in np.ravel(arrays_for(proto)["x"])}


def test_token_ids_span_the_table_that_they_index():
    signature = "(int32[2,8] ids, float[5,3] table) => (float[8,2,3] y)"
    proto = model(signature, "i = Cast<to=7>(ids) t = Transpose(i) y = Gather(table, t)")
    assert set(np.ravel(arrays_for(proto)["ids"])) == {0, 1, 2, 3, 4}


def test_an_input_that_becomes_a_size_stays_small():
    proto = model("(int64[2] n) => (float[?,?] y)", "m = Add(n, n) y = ConstantOfShape(m)")
    assert np.max(arrays_for(proto)["n"]) <= 4
    assert verify(proto, proto).dropped_trials == 0


def test_the_mask_and_positions_follow_the_cache():
    signature = """(int64[batch,new] input_ids, int64[batch,total] attention_mask,
        int64[batch,new] position_ids, float[batch,2,past,4] past_key) => (int64[?,?] y)"""
    arrays = arrays_for(model(signature, "y = Add(input_ids, position_ids)"))
    assert arrays["attention_mask"][0].tolist() == [[1] * 16]
    assert arrays["attention_mask"][1].tolist() == [[1] * 12 + [0] * 4]
    assert arrays["position_ids"][0].tolist() == [list(range(8, 16))]


def test_a_lone_nan_visits_every_place_of_a_small_input():
    arrays = np.array(arrays_for(chain("bfloat16", "float", shape="[2,4]"))["x"], np.float32)
    lone = [x for x in arrays if np.isnan(x).sum() == 1 and np.nanmax(np.abs(x)) < 10]
    assert np.isnan(lone).any(axis=0).all()


def test_an_input_with_a_default_is_tried_with_it_and_without():
    signature = "(float[6] x, int64[2] shape, float w) => (float[?,?] y)"
    body, defaults = "r = Reshape(x, shape) y = Mul(r, w)", "int64[2] shape = {1, 6}, float w = {2}"
    before = model(signature, body, defaults)
    assert verify(before, before)
    assert not verify(before, model(signature, body, defaults.replace("{2}", "{3}")))
    folded = model(signature, "r = Reshape(x, shape) y = Add(r, r)", defaults)
    assert verify(before, folded).outputs[0].trial == "values in the place of defaults"

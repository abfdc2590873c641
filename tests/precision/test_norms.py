"""RMS norms as the runtime's one kernel."""

import numpy as np
import pytest

import egraph
from benchmarks.oracles.rounding import RoundingSession
from egraph.formats.onnx import reference, session
from tests.formats.onnx.graphs import model_of
from tests.oracle import run_exactly
from tests.precision.models import WIDTH, batch, between_layers, dense, distance, lowered, normal
from tests.targets.test_webgpu import WEBGPU, _device  # noqa: F401  Skips with no provider.

FUSED = "SkipSimplifiedLayerNormalization"


def root(x, epsilon=1e-6, power=2.0, axis=-1):
    return (x.op("Pow", power).op("ReduceMean", [axis]) + epsilon).op("Sqrt")


NORMS = {
    "quotient": lambda graph, x: x / root(x),
    "reciprocal": lambda graph, x: x * root(x).op("Reciprocal"),
    "one over": lambda graph, x: graph.constant(1.0, "f32") / root(x) * x,
    "product": lambda graph, x: x / ((x * x).op("ReduceMean", [-1]) + 1e-5).op("Sqrt"),
}
OTHERS = {
    "another axis": lambda graph, x: x / root(x, axis=0),
    "another power": lambda graph, x: x / root(x, power=4.0),
    "another tensor": lambda graph, x: x.op("Tanh") / root(x),
    "two over": lambda graph, x: graph.constant(2.0, "f32") / root(x) * x,
    "root over": lambda graph, x: root(x) / graph.constant(1.0, "f32") * x,
    "tiny epsilon": lambda graph, x: x / root(x, epsilon=1e-12),
    "root read twice": lambda graph, x: (lambda r: x / r * r.op("Tanh"))(root(x)),
}


def stream(norm, scale=1.0, branch=lambda x: x, weight=(WIDTH,)):
    def layers(graph, x):
        y = x
        for n in range(3):
            x = x + branch(dense(graph, y, 10 + n, scale=scale))
            y = norm(graph, x) * graph.constant(normal(*weight, seed=n), "f32")
        return y

    return between_layers(layers)


def ops(result):
    return [node.op_type for node in result.model.graph.node]


def on_provider(result, feeds):
    return session.Session(result.model.SerializeToString(), WEBGPU).run(feeds, 60)[0]


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("scale", [1.0, 300.0, 3e4])
def test_a_norm_needs_no_cast_though_its_squares_overflow(name, scale):
    model = stream(NORMS[name], scale)
    result = lowered(model, target=WEBGPU)
    assert (ops(result).count(FUSED), ops(result).count("Cast")) == (3, 2)
    feeds = batch(9)
    feeds["x"][0] = 0
    assert distance(on_provider(result, feeds), run_exactly(model, feeds)[0]) < 1e-2


@pytest.mark.parametrize(
    "model",
    [
        *(pytest.param(stream(norm), id=name) for name, norm in OTHERS.items()),
        pytest.param(stream(NORMS["quotient"], weight=(1,)), id="one scale"),
        pytest.param(
            stream(NORMS["quotient"], branch=lambda x: x.op("ReduceMax", [-1])), id="broadcast"
        ),
    ],
)
def test_what_only_looks_like_one_stays(model):
    assert FUSED not in ops(lowered(model, target=WEBGPU))


def test_a_target_can_do_without(tmp_path):
    (file := tmp_path / "plain.toml").write_text(
        f'version = 1\nextends = "{WEBGPU}"\nhas_rms_norm = false'
    )
    model = stream(NORMS["quotient"])
    for result in (lowered(model, target=file), lowered(model), egraph.optimize(model, WEBGPU)):
        assert FUSED not in ops(result)


def test_the_harness_rounds_as_we_measure(tmp_path):
    model = stream(NORMS["reciprocal"])
    result = lowered(model, [batch()], WEBGPU)
    result.save(tmp_path / "half.onnx")
    rounded = RoundingSession(tmp_path / "half.onnx").run(batch())
    error = distance(rounded, run_exactly(model, batch())[0])
    assert error == pytest.approx(result.precision.error, rel=0.2)


def test_the_reference_gives_what_the_runtime_does():
    model = model_of(f"""(float[1, 4, 8] x, float[1, 4, 8] s, float[8] w) => (float[1, 4, 8] y,
        float[1, 4, 8] sum)
        {{ y, "", "", sum = com.microsoft.{FUSED} <epsilon = 0.5> (x, s, w) }}""")
    feeds = {"x": normal(1, 4, 8), "s": normal(1, 4, 8, seed=1), "w": normal(8)}
    wanted = session.Session(model.SerializeToString(), "onnxruntime-cpu").run(feeds, 60)
    np.testing.assert_allclose(reference.run(model, feeds), wanted, rtol=1e-5)

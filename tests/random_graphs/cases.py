"""Strategies for a random model with a random target, and the means to run many of them."""

from dataclasses import dataclass

import numpy as np
import onnx
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st

from egraph.targets import Target, Verdict
from egraph.targets.rows import Row
from tests.random_graphs import layout_steps, numeric_steps, pattern_steps
from tests.random_graphs.builder import CODES, DTYPES, FLOATS, Builder, data_position
from tests.random_graphs.numbers import STYLES, random_array

_COMMON_DTYPES = (*FLOATS[:3] * 4, "i32", "i64", "i8", "bool", *DTYPES)
_STEPS = (*layout_steps.STEPS, *numeric_steps.STEPS, *pattern_steps.STEPS)
MOST_STEPS = 16
_BUILT_IN = ("any", "onnxruntime-cpu", "ascend-910b", "TOSA-1.0+INT+FP+bf16")
_NAMES = {code: name for name, code in CODES.items()}


@dataclass(frozen=True)
class Gaps:
    """A target, as the kernels and casts that it lacks."""

    kernels: frozenset[tuple[str, str]]
    casts: frozenset[tuple[str, str]]
    folds_constants: bool = False
    fuses_quantized: bool = False

    def target(self):
        rows = [
            Row("deny", (f"onnx.{op}",), (f"{'_ ' * data_position(op)}{dtype} _ -> _",))
            for op, dtype in sorted(self.kernels)
        ]
        rows += [Row("deny", ("cast",), (f"{a} -> {b}",)) for a, b in sorted(self.casts)]
        flags = {"folds_constants": self.folds_constants, "fuses_quantized": self.fuses_quantized}
        return Target("random", "", tuple(rows), Verdict.LEGAL, Verdict.LEGAL, **flags)

    def hit_by(self, model):
        """The kernels and casts that `model` needs, and this target lacks."""
        kernels, casts = uses(model)
        return kernels & self.kernels | casts & self.casts


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    inputs: tuple
    #: The name of a built-in target, or the gaps of a random one.
    gaps: str | Gaps

    @property
    def target(self):
        return self.gaps if isinstance(self.gaps, str) else self.gaps.target()

    def feeds(self, styles=STYLES):
        generator = np.random.default_rng(0)
        for style in styles:
            yield {
                x.name: random_array(generator, DTYPES[x.dtype], x.shape, style)
                for x in self.inputs
            }

    def __str__(self):
        return f"{onnx.printer.to_text(self.model)}\n{self.gaps}"


def dtypes_of(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    codes = {info.name: info.type.tensor_type.elem_type for info in infos}
    codes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: _NAMES.get(code) for name, code in codes.items()}


def uses(model):
    """Each op with its data's dtype, and each pair of dtypes that is cast."""
    dtypes, kernels, casts = dtypes_of(model), set(), set()
    for node in model.graph.node:
        if node.op_type == "Cast":
            casts.add((dtypes[node.input[0]], dtypes[node.output[0]]))
        elif node.input:
            kernels.add((node.op_type, dtypes[node.input[data_position(node.op_type)]]))
    return kernels, casts


def random_gaps(b, model):
    """Mostly gaps that the model runs into, or that the obvious way round them would."""
    kernels, casts = uses(model)
    lacking = set()
    for op, dtype in sorted(kernels):
        # Nothing can stand in for the widest dtypes, so a gap there mostly ends in a refusal.
        is_widest = dtype in ("f32", "f64", "i64", "u64") or "Linear" in op
        if b.one_in(12 if is_widest else 2):
            lacking |= {(op, dtype), (op, b.pick([dtype, *DTYPES]))}
    pairs = {pair for pair in sorted(casts) if b.one_in(6)}
    pairs |= {(b.pick(b.palette), b.pick([*DTYPES])) for _ in range(b.integer(0, 3))}
    return Gaps(frozenset(lacking), frozenset(pairs), b.one_in(2), b.one_in(2))


def random_case(random, steps, dtypes=_COMMON_DTYPES):
    b = Builder(random, dtypes)
    b.tensors.append(b.input(b.palette[0], b.shape()))
    if b.one_in(4):
        b.tensors.append(b.random_constant(b.pick(b.palette), b.shape()))
    for _ in range(steps):
        b.pick(_STEPS)(b, b.recent())
    if not b.nodes:
        b.cast(b.tensors[-1], b.palette[1])
    produced = {name for node in b.nodes for name in node.output}
    extra = [x for x in b.tensors if x.name in produced and b.one_in(10)]
    model = b.model(dict.fromkeys([*b.unread(), *extra]), b.pick([None, None, None, 2, 3, 1]))
    gaps = b.pick(_BUILT_IN) if b.one_in(3) else random_gaps(b, model)
    return Case(model, tuple(b.inputs), gaps)


def cases():
    """Hypothesis draws the seed and the length, and shrinks a failure to its shortest prefix.

    Left to draw every choice, it spends two examples in three on a graph that it has seen.
    """
    return st.builds(random_case, st.randoms(use_true_random=True), st.integers(1, MOST_STEPS))


def for_each(strategy, count, check, *, start=0):
    """Call `check` on `count` examples, which are the same in every run."""
    phases = (Phase.generate, Phase.shrink)

    @seed(start)
    @settings(
        max_examples=count,
        phases=phases,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(example):
        note(str(example))
        check(example)

    run()

"""What another option would do for a result."""

from collections.abc import Iterator

from egraph.costs.models import ENode
from egraph.costs.pricing import Pricer
from egraph.errors import some
from egraph.ir import DType, Node
from egraph.passes.levels import Numerics, drop_roundings
from egraph.report.tally import Tally
from egraph.selection.saturated import Selection
from egraph.targets import load, onnxruntime
from egraph.targets.legality import advice_to_fix_sizes, open_inputs, survey
from egraph.targets.support import Support

#: Less than this share of the cost is within the error of the estimate.
_LEAST_SAVING = 0.01


def advice(result: Selection, after: Tally) -> Iterator[str]:
    options, main = result.space.options, result.graphs[0]
    ends = (*main.inputs, *main.outputs)
    if names := [value.name for value in ends if value.dtype is DType.BF16]:
        yield (
            f"It takes or gives bf16, which NumPy lacks: {some(names)}. "
            "--io-dtype bf16=f32 retypes them all."
        )
    yield from advice_to_fix_sizes(open_inputs(main, result.target))
    has_no_target = not options.is_targeted and result.space.program.suffix == ".onnx"
    if has_no_target and survey(result.graphs, load(onnxruntime.NAME)).illegal:
        yield "ONNX Runtime has no CPU kernel for some ops. For that, add --target onnxruntime-cpu."
    if options.wide_weights and after.widened_ops:
        yield "The ops that the runtime widens keep their weights. Only another level widens those."
    if result.numerics is not Numerics.RELAXED and after.casts and options.is_targeted:
        yield from _relaxed_saving(result, after)


def _relaxed_saving(result: Selection, after: Tally) -> Iterator[str]:
    """An estimate: the result with its roundings dropped, and not optimized again."""
    space, target = result.space, result.target
    support = Support([target], result.graphs)
    graphs, _ = drop_roundings(space.program, result.graphs, Numerics.RELAXED, support, space.sizes)
    if graphs == list(result.graphs):
        return
    views: dict[object, tuple[Node, ENode]] = {}
    for node, view in space.as_run(graphs, target):
        if view.kind != "cast":
            views[node] = node, view
        elif view.dtype != view.data_dtype:
            views[node.operands[0], view.dtype] = node, view
    saving = 1 - Pricer(result.cost_model).total(views.values()) / (after.cost or 1)
    if saving < _LEAST_SAVING:
        yield "--numerics relaxed would drop roundings, but save next to nothing."
    else:
        yield f"--numerics relaxed would drop roundings, and save about {saving:.0%} of the cost."

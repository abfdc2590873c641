"""The functions that `import egraph` offers for optimizing."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from egraph import formats, targets
from egraph.api.result import Result
from egraph.api.space import Space
from egraph.costs.lookup import CostSpec, cost_model
from egraph.costs.pricing import ENodeBuilder, Pricer
from egraph.errors import InputError
from egraph.files import PathLike
from egraph.ir import DType
from egraph.ir.sizes import Sizes
from egraph.passes.interface import size_bounds
from egraph.passes.levels import Numerics
from egraph.passes.options import Options, chosen_families
from egraph.pipeline import Extractor, saturate_levels
from egraph.precision.request import Batch, requested
from egraph.rules.language import Family
from egraph.stages import DEFAULT_TIME_LIMIT, Stages, checked_time_limit, collector_paused
from egraph.targets import Target
from egraph.targets.legality import default_target

TargetSpec = PathLike | Target

#: Extraction gets at least this share of the time limit, however long saturation took.
_EXTRACTION_SHARE = 0.5


class SaturateOptions(TypedDict, total=False):
    allow_lossy: bool
    dims: Mapping[str, int] | None
    ranges: Mapping[str, tuple[float, float]] | None
    keep: Collection[str]
    io_dtypes: Mapping[str, str | DType] | None
    wide_weights: bool
    rules: Sequence[str | Family]
    copy_weights: bool
    progress: Callable[[str], None] | None
    precision: str | DType | None
    inputs: Batch | Iterable[Batch] | None
    tolerance: float | None


@collector_paused()
def saturate(
    model: object,
    target: TargetSpec | Sequence[TargetSpec] | None = None,
    numerics: str = "runtime",
    *,
    allow_lossy: bool = False,
    dims: Mapping[str, int] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    keep: Collection[str] = (),
    io_dtypes: Mapping[str, str | DType] | None = None,
    wide_weights: bool = False,
    rules: Sequence[str | Family] = (),
    time_limit: float = DEFAULT_TIME_LIMIT,
    copy_weights: bool = True,
    progress: Callable[[str], None] | None = None,
    precision: str | DType | None = None,
    inputs: Batch | Iterable[Batch] | None = None,
    tolerance: float | None = None,
) -> Space:
    """Find every program that the rules reach from `model`, for one target or several.

    Args:
        model: A path, an `onnx.ModelProto`, an `onnx_ir.Model` or an `ExportedProgram`.
        target: A name from `castopt targets`, a TOML file or a `Target`; or a list of these.
            With none, an ONNX model that ONNX Runtime runs stays within what that runs.
        numerics: `runtime`, `exact`, `excess-precision` or `relaxed`.
        allow_lossy: Where nothing else is legal, take the least harmful value-changing step.
        dims: Sizes of symbolic dimensions. They feed costs, never proofs.
        ranges: The bounds of inputs, by name or pattern. Proofs rely on them.
        keep: Values that keep their name, dtype and rounding.
        io_dtypes: New dtypes for inputs and outputs, by name or pattern.
        wide_weights: Store each weight in the dtype that it is used in, and not behind a cast.
        rules: Functions that yield rules to add, and families to leave out, as in `"-layout"`.
        time_limit: Seconds after which the rules that only lower the cost stop.
        copy_weights: False leaves an ONNX file's weights in it, so it must stay as it is.
        progress: Called with the name of each stage as it starts.
        precision: `f16` or `bf16`, to which an extraction may then round values where that pays.
        inputs: Real batches for `precision`: `.npz` files, or dicts from input names to arrays.
        tolerance: The relative L2 error that `precision` may cause.
    """
    options = Options(
        Numerics.parse(numerics),
        allow_lossy,
        dict(dims or {}),
        dict(ranges or {}),
        (keep,) if isinstance(keep, str) else tuple(keep),
        {pattern: DType.parse(str(dtype)) for pattern, dtype in (io_dtypes or {}).items()},
        chosen_families([rules] if isinstance(rules, str) or callable(rules) else rules),
        wide_weights,
        is_targeted=target is not None,
    )
    time_limit, stages = checked_time_limit(time_limit), Stages(progress)
    request = requested(precision, inputs, tolerance)
    specs = target if isinstance(target, Sequence) and not isinstance(target, str) else [target]
    if not specs:
        raise InputError("the list of targets is empty. Give at least one.")
    with stages.timed("read"):
        loaded = list(dict.fromkeys(targets.load(spec) for spec in specs if spec is not None))
        program = formats.read(model, copy_weights=copy_weights)
    if not loaded:
        # No promise can be made for a user's own rules, which should see the whole model.
        # And the default runtime has next to no narrow kernels.
        is_plain = options.has_only_our_rules and not request
        loaded = [default_target(program) if is_plain else targets.load("any")]
    deadline = time.monotonic() + time_limit
    if not request:
        return Space(list(saturate_levels(program, loaded, options, stages, deadline)), stages)
    from egraph.api.precision import LoweringSpace
    from egraph.precision.samples import sizes_in

    sampled = sizes_in(program, request.batches, size_bounds(program.graphs[0], options.ranges))
    options = replace(options, dims={**sampled, **options.dims})
    levels = list(saturate_levels(program, loaded, options, stages, deadline))
    return LoweringSpace(levels, stages, request)


@collector_paused()
def optimize(
    model: object,
    target: TargetSpec | None = None,
    numerics: str = "runtime",
    *,
    cost: CostSpec | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    extractor: Extractor | None = None,
    report: PathLike | None = None,
    **options: Unpack[SaturateOptions],
) -> Result:
    """The cheapest program that `target` can run and that computes what `model` does.

    `cost` is `traffic`, `casts`, `roofline`, a TOML table or a function of an `ENode`. By default
    it is the target's own, or else `traffic`. `report` is a path for an HTML page about the result.
    The other options are those of `saturate`. Raises `NoLegalProgramError` if there is no such
    program.

    >>> from egraph import GraphBuilder
    >>> graph = GraphBuilder()
    >>> model = graph.build(y=graph.input("x", "bf16", [4]).op("Exp"))
    >>> [node.op_type for node in optimize(model, "onnxruntime-cpu").model.graph.node]
    ['Cast', 'Exp', 'Cast']
    """
    if report:
        # The template library is slow to import.
        from egraph.report.page import check_page_path

        check_page_path(report)
    model_of_cost, start = None if cost is None else cost_model(cost), time.monotonic()
    reserved = checked_time_limit(time_limit) * _EXTRACTION_SHARE
    space = saturate(model, target, numerics, time_limit=time_limit - reserved, **options)
    left = max(start + time_limit - time.monotonic(), reserved)
    result = space.extract(model_of_cost, time_limit=left, extractor=extractor)
    if report:
        result.report(report)
    return result


def score(
    model: object,
    target: TargetSpec | None = None,
    cost: CostSpec | None = None,
    dims: Mapping[str, int] | None = None,
) -> float:
    """The cost of a model with any casts that its runtime adds, whether or not it is legal."""
    program = formats.read(model, copy_weights=False)
    loaded = default_target(program) if target is None else targets.load(target)
    enodes = ENodeBuilder(loaded, Sizes(program.graphs, dims))
    return Pricer(cost_model(cost, loaded)).total(enodes.as_run(program, program.graphs))

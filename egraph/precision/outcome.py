"""What `--precision` did to a model: the error that was measured, and what stays in f32."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod

from egraph.ir import DType, Graph, Trait, walk
from egraph.precision.choice import Choice
from egraph.precision.hazards import Cause
from egraph.precision.lowering import Lowering
from egraph.precision.request import Request
from egraph.precision.samples import Measurement

_CAUSES = {
    Cause.RANGE: "too large",
    Cause.UNDERFLOW: "too small",
    Cause.SQUARES: "sums of squares",
    Cause.SENSITIVE: "behind an index or an angle",
    Cause.UNSEEN: "of unknown range",
    Cause.KEPT: "kept",
    Cause.HOST: "on the host",
    Cause.KERNEL: "for lack of a kernel",
    Cause.FUSED: "inside an op that runtimes fuse",
    Cause.ERROR: "for the error",
    Cause.COST: "for the cost of casts",
}


@dataclass(frozen=True)
class WideValue:
    """A value that stays in f32."""

    name: str
    cause: Cause
    reason: str
    #: In f32, at the sizes that were given or guessed.
    bytes: int

    def __str__(self) -> str:
        return f"{self.name!r} stays in f32: {self.reason}."


@dataclass(frozen=True)
class Precision:
    dtype: str
    #: The relative L2 error of the worst output on the worst batch. None without samples.
    error: float | None
    tolerance: float | None
    batches: int
    #: Whether the target rounds inside the narrow sums of products. `error` has an estimate of
    #: that only if there is a `tolerance`.
    narrow_sums: bool
    rounded_values: int
    #: The share of the weights' elements that are stored in `dtype`.
    narrow_weights: float
    #: Without samples: the share of the cost that they could save.
    saving_with_samples: float | None
    #: The largest first.
    wide_values: list[WideValue] = field(repr=False)

    def by_cause(self) -> dict[str, list[WideValue]]:
        """The wide values under a few words on their cause, that of the largest first."""
        groups: dict[str, list[WideValue]] = {}
        for value in self.wide_values:
            groups.setdefault(_CAUSES[value.cause], []).append(value)
        return groups

    def notes(self) -> Iterator[str]:
        causes = self.by_cause()
        staying = ", ".join(f"{len(values):,} {cause}" for cause, values in causes.items())
        yield (
            f"Rounded to {self.dtype}: {self.rounded_values:,} values, and "
            f"{self.narrow_weights:.0%} of the weights. "
            + (f"Still in f32: {staying}; --report names them." if causes else "None stays in f32.")
        )
        if self.error is not None:
            within = f", within the tolerance of {self.tolerance:g}" if self.tolerance else ""
            batches = "1 batch" if self.batches == 1 else f"the worst of {self.batches} batches"
            yield f"Relative L2 error against f32 on {batches}: {self.error:.1e}{within}."
            if self.narrow_sums:
                yield f"This target also sums {self.dtype} products in {self.dtype}, " + (
                    "and the error includes an estimate of that."
                    if self.tolerance
                    else "which can add several times that error. --tolerance allows for it."
                )
        elif (saving := self.saving_with_samples or 0) >= 0.005:
            yield (
                "With no samples, only values of a proven range were rounded, and no error was "
                f"measured. Real inputs, given with --inputs, could save about {saving:.0%} more."
            )
        else:
            yield "No error was measured. For that, give real inputs with --inputs."


def outcome(
    lowering: Lowering,
    choice: Choice,
    request: Request,
    graphs: Sequence[Graph],
    cost: float,
    measured: Measurement | None,
) -> Precision:
    wide = [
        WideValue(value.name, *hazard, 4 * prod(lowering.sizes.of(value.likely_shape)))
        for value, hazard in lowering.reasons(choice)
    ]
    saving = None if measured else min(lowering.saving_with_samples / (cost or 1), 1.0)
    return Precision(
        dtype=request.dtype.label,
        error=measured.error if measured else None,
        tolerance=request.tolerance,
        batches=len(request.batches),
        narrow_sums=lowering.target.narrow_sums
        and any(Trait.CONTRACTION in node.op.kind.traits for node in lowering.cheapest.narrow),
        rounded_values=sum(len(web.values) for web in choice.rounded),
        narrow_weights=_narrow_weights(graphs, request.dtype),
        saving_with_samples=saving,
        wide_values=sorted(wide, key=lambda value: -value.bytes),
    )


def _narrow_weights(graphs: Sequence[Graph], dtype: DType) -> float:
    elements = Counter[bool]()
    for value in {v for graph in walk(graphs) for node in graph.nodes for v in node.reads()}:
        if value.load and value.dtype.is_float:
            elements[value.dtype is dtype] += prod(value.static_shape or ())
    return elements[True] / (elements.total() or 1)

"""One model's way down to a narrow dtype: what may be rounded, what pays, and what it does."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import inf

from egraph.costs.pricing import ENodeBuilder, Pricer
from egraph.ir import DType, Graph, Node, Role, Trait, Value
from egraph.passes.prepare import Prepared
from egraph.precision import budget
from egraph.precision.choice import Choice, Chooser
from egraph.precision.composites import composites
from egraph.precision.hazards import (
    Cause,
    Hazard,
    range_hazards,
    smallness_hazard,
    structural_hazards,
    zero_hazards,
)
from egraph.precision.masks import with_small_masks
from egraph.precision.norms import with_fused_norms
from egraph.precision.ranges import Range, constant_ranges, f32_values, proven_ranges
from egraph.precision.request import Request
from egraph.precision.retyping import in_f32, with_dtypes
from egraph.precision.samples import Calibration
from egraph.precision.scaling import with_scaled_values
from egraph.precision.webs import Web, webs_of
from egraph.targets import Target
from egraph.targets.placement import Home, place

#: The share of the saving that may be given up to round fewer values.
_NEGLIGIBLE = 0.01


class Lowering:
    def __init__(
        self,
        prepared: Prepared,
        graph: Graph,
        target: Target,
        price: Pricer,
        request: Request,
        progress: Callable[[str], None],
    ) -> None:
        program, dtype, batches = prepared.program, request.dtype, request.batches
        self._program, self.dtype, self.target, self.sizes = program, dtype, target, prepared.sizes
        #: What the error is measured against.
        self._reference = wide = in_f32(program, graph)
        self.calibration = Calibration(program, wide, batches, progress) if batches else None
        progress("choose roundings")
        known = constant_ranges(wide)
        if self.calibration:
            known |= self.calibration.ranges
        else:
            known = proven_ranges(wide, prepared.ranges) | known
            if dtype is DType.BF16:  # It has the range of f32.
                known = dict.fromkeys(f32_values(wide), Range(1.0)) | known
        wide, of_masks, self._huge, is_exact = with_small_masks(program, wide, known, dtype)
        if self.calibration and not is_exact:
            self._reference, self.calibration = wide, Calibration(program, wide, batches, progress)
        known |= of_masks
        staying = {*self._huge, *(value for value, _ in structural_hazards(wide, dtype))}
        self._wide, of_scaled = with_scaled_values(program, wide, known, staying, dtype)
        if target.has_rms_norm and dtype is DType.F16:
            self._wide = with_fused_norms(program, self._wide)
        self._ranges = known | of_scaled
        self.webs = webs_of(self._wide, dtype)
        enodes = ENodeBuilder(target, self.sizes)
        self._chooser = Chooser(program, self._wide, self.webs, dtype, target, enodes, price)
        #: The webs that must stay in f32, each with the value that is the cause.
        self.hazards = self._hazards()
        most = self._chooser.choose(self.hazards)
        # Rounding a small tensor, such as a norm's factor, errs as much as rounding a large one.
        least_gain = _NEGLIGIBLE * max(most.saving, 0) / (len(most.rounded) or 1)
        self.cheapest = self._chooser.choose(self.hazards, dict.fromkeys(self.webs, least_gain))
        self._shares: dict[bool, dict[Web, float]] = {}

    def graph(self, choice: Choice) -> Graph:
        dtypes = {value: self.dtype for web in choice.rounded for value in web.values}
        if not (dtypes or choice.narrow):
            return self._reference
        return with_dtypes(self._program, self._wide, choice.narrow, dtypes)

    def within(self, error: float, batch: int, *, narrow_sums: bool) -> Choice:
        """The cheapest choice found that errs no more. `cheapest` errs most on this batch."""
        assert self.calibration
        measure = partial(self.calibration.measure, narrow_sums=narrow_sums)
        kernels = self._chooser.kernels.items() if narrow_sums else ()
        sums = {
            node: narrow for node, narrow in kernels if Trait.CONTRACTION in node.op.kind.traits
        }

        def alone(group: list[Web]) -> float:
            narrow = {node: sums[node] for web in group for node in web.producers if node in sums}
            graph = self.graph(Choice(group, narrow, 0.0))
            return measure(graph, "find where the error arises", only=batch).error

        barred = {*self.webs} - {*self.cheapest.rounded}
        if narrow_sums not in self._shares:
            self._shares[narrow_sums] = budget.squared_errors(self.cheapest.rounded, alone)
        return budget.within_budget(
            error,
            self._shares[narrow_sums],
            lambda prices: self._chooser.choose(barred, prices),
            lambda choice: measure(self.graph(choice), "try a choice").error,
        )

    @cached_property
    def saving_with_samples(self) -> float:
        """How much more would be saved if samples showed every unproven value to fit."""
        unproven = Cause.UNSEEN, Cause.RANGE
        barred = {web for web, (_, hazard) in self.hazards.items() if hazard.cause not in unproven}
        return self._chooser.choose(barred).saving - self.cheapest.saving

    def reasons(self, choice: Choice) -> Iterator[tuple[Value, Hazard]]:
        """Each value that the choice leaves in f32, with the reason why."""
        rounded, paying = set(choice.rounded), set(self.cheapest.rounded)
        inside = {
            node.result: name for name, chain in composites(self._wide) for node in chain[:-1]
        }
        for web in (web for web in self.webs if web not in rounded):
            if web in self.hazards:
                culprit, hazard = self.hazards[web]
                shared = hazard._replace(
                    text=f"{culprit.name!r} shares its elements: {hazard.text}"
                )
                yield from ((value, hazard if value is culprit else shared) for value in web.values)
                continue
            ops = [*web.producers, *(node for node, _ in web.readers)]
            if web in paying:
                hazard = Hazard(
                    Cause.ERROR, "rounding it would spend more of the error than it saves"
                )
            elif lacking := [node for node in ops if node not in self._chooser.kernels]:
                hazard = Hazard(
                    Cause.KERNEL, f"{lacking[0].op.name} does not run in {self.dtype} here"
                )
            elif name := inside.get(web.values[0]):
                hazard = Hazard(
                    Cause.FUSED, f"a cast inside a {name} would keep it from being fused"
                )
            else:
                hazard = Hazard(Cause.COST, "its casts would cost more than rounding it saves")
            yield from ((value, hazard) for value in web.values)

    def _hazards(self) -> dict[Web, tuple[Value, Hazard]]:
        graph, dtype, ranges = self._wide, self.dtype, self._ranges
        huge = Hazard(Cause.RANGE, f"a constant that {dtype} cannot hold can reach it")
        found = [
            *range_hazards(graph, ranges, dtype, self.sizes),
            *((value, huge) for value in f32_values(graph) if value in self._huge),
            *structural_hazards(graph, dtype),
            *self._on_the_host(),
        ]
        why = "no sample reaches it" if self.calibration else "its range is not proven"
        for web in self.webs:
            first = web.values[0]
            peak = max(ranges[value].peak if value in ranges else inf for value in web.values)
            if peak == inf:
                found.append((first, Hazard(Cause.UNSEEN, why)))
            elif peak and (small := smallness_hazard(peak, web.readers, dtype)):
                found.append((first, small))
            elif not peak and self.calibration and not all(value.load for value in web.values):
                found += zero_hazards(web)
        by_value = dict(reversed(found))
        culprits = {web: next(filter(by_value.__contains__, web.values), None) for web in self.webs}
        return {web: (value, by_value[value]) for web, value in culprits.items() if value}

    def _on_the_host(self) -> Iterator[tuple[Value, Hazard]]:
        """A cast runs on the device, so one between two ops of the host would be two copies."""
        steps = place([self._wide], self.target).steps
        hosted: list[Node] = [node for node, step in steps.items() if step.runs is not Home.DEVICE]
        given = {value for node in hosted for value in node.results}
        for node in (node for node in hosted if node.op.kind.role is not Role.SHAPE):
            hazard = Hazard(Cause.HOST, f"it stays on the host, for {node.op.name}")
            yield from ((value, hazard) for value in node.reads() if value in given)

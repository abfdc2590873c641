"""The figures before and after, the proof, and the assumptions: as text and as data."""

import textwrap
from collections import Counter
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from egraph.costs.lookup import unit_of
from egraph.costs.pricing import Pricer
from egraph.errors import some
from egraph.formats.tosa.vela import Estimates
from egraph.ir import walk
from egraph.passes.interface import promises
from egraph.passes.lossy import LossyStep
from egraph.report.advice import advice
from egraph.report.fallbacks import Fallback, fallbacks_of
from egraph.report.formatting import format_bytes, format_cost
from egraph.report.tally import Tally, tally
from egraph.selection.saturated import Selection
from egraph.targets.legality import Legality, survey

if TYPE_CHECKING:
    from egraph.precision.outcome import Precision

_WIDTH = 100
#: `--json` has them all.
_REPAIRS_SHOWN = 20


@dataclass(frozen=True)
class Summary:
    #: Whether it ran before and runs now, in a sentence.
    outcome: str
    model: str
    target: str
    numerics: str
    changed: bool
    before: Tally
    after: Tally
    cost: float
    #: None for a cost table or a function.
    cost_unit: str | None
    lower_bound: float
    optimal: bool
    timed_out: bool
    stop_reason: str
    #: All that the result relies on besides the model: ranges, new dtypes, dropped roundings.
    assumptions: list[str]
    repairs: list[str]
    lossy_steps: list[LossyStep]
    #: The sizes that were guessed, and the share of the bytes moved that depends on them.
    guessed_sizes: dict[str, int]
    guessed_share: float
    fallbacks: list[Fallback]
    unchecked: list[str]
    advice: list[str]
    timings: dict[str, float]
    #: What `cost` and `lower_bound` measure, if an extractor stated an objective of its own.
    objective: str
    #: For a rewritten model that Vela is to compile.
    vela: Estimates | None
    precision: "Precision | None"

    def to_json(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`."""
        return asdict(self)

    def __str__(self) -> str:
        notes = (
            textwrap.fill(note, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            for note in self.notes()
        )
        level = (
            f"precision {self.precision.dtype}" if self.precision else f"numerics {self.numerics}"
        )
        heading = f"{self.model} for {self.target}, {level}"
        table = self.table()
        widths = [max(len(row[column]) for row in table) for column in range(len(table[0]))]
        lines = [
            "   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for label, *cells in table
        ]
        return "\n".join([self.outcome, heading, "", *lines, "", *notes])

    def table(self) -> list[list[str]]:
        """A heading row, then a row for each figure that is not 0 throughout."""
        count, before, after = "{:,}".format, asdict(self.before), asdict(self.after)
        figures: dict[str, tuple[str, Any]] = {
            "file_bytes": ("file", format_bytes),
            "weight_bytes": ("weights", format_bytes),
            "held_bytes": ("added to them at load", format_bytes),
            "cost": (f"cost in {self.cost_unit or 'your unit'}", format_cost),
            "illegal_ops": ("illegal ops", count),
            "widened_ops": ("ops that the runtime widens", count),
            "copies_to_host": ("copies to the host", count),
            "casts": ("casts", count),
            "cast_bytes": ("cast bytes", format_bytes),
            "transposes": ("transposes", count),
            "transpose_bytes": ("transpose bytes", format_bytes),
        }
        rows = [
            [label, show(before[name]), show(after[name])]
            for name, (label, show) in figures.items()
            if (before[name] or after[name]) and None not in (before[name], after[name])
        ]
        if self.vela and self.vela.after:
            sides = self.vela.before, self.vela.after
            rows.append(["Vela's cycles", *(count(x.cycles) if x else "-" for x in sides)])
            rows.append(["Vela's SRAM", *(format_bytes(x.sram_bytes) if x else "-" for x in sides)])
        return [["", "before", "after"], *rows]

    def notes(self) -> list[str]:
        """The proof, and each caveat, as sentences."""
        notes = [f"{self._proof()} Took {sum(self.timings.values()):.2f} s."]
        notes += self.vela.notes() if self.vela else ()
        notes += self.precision.notes() if self.precision else ()
        notes += [f"Repaired: {repair}." for repair in self.repairs[:_REPAIRS_SHOWN]]
        if (more := len(self.repairs) - _REPAIRS_SHOWN) > 0:
            notes.append(f"Repaired {more:,} more, which --json and `castopt check` list.")
        if self.before.widened_ops and self.after.cost > self.before.cost:
            notes.append(
                f"The runtime skips roundings that {self.numerics} keeps, so this result can be "
                "slower than the input, and give another answer."
            )
        if self.guessed_sizes:
            sizes = some([f"{name}={size}" for name, size in self.guessed_sizes.items()], str)
            notes.append(
                f"Guessed sizes: {sizes}. {self.guessed_share:.0%} of the bytes moved depend on "
                "them; set them with --dim."
            )
        notes += [f"Assumed: {assumption}." for assumption in self.assumptions]
        for (op, change), steps in _grouped(self.lossy_steps).items():
            notes.append(f"Lossy: {op} with {change}: {', '.join(map(repr, steps))}.")
        notes += [str(each) for each in self.fallbacks if each.to_host]
        if quiet := dict.fromkeys(each.op for each in self.fallbacks if not each.to_host):
            notes.append(f"On the host too, with no copy back to it: {', '.join(quiet)}.")
        if self.unchecked:
            notes.append(
                f"Unchecked, as the target cannot judge them: {', '.join(self.unchecked)}."
            )
        return notes + self.advice

    def _proof(self) -> str:
        stop = "" if self.stop_reason == "saturated" else f"stopped at its {self.stop_reason}."
        if self.objective:
            claim = "calls that optimal" if self.optimal else "has no proof"
            return (
                f"The extractor chose for {self.objective}: {format_cost(self.cost)}. It {claim}."
            )
        if self.optimal:
            is_rounded = self.precision and self.precision.rounded_values
            return "Proven optimal for these roundings." if is_rounded else "Proven optimal."
        if stop and self.lower_bound >= self.cost:
            return f"Optimal among the programs explored: saturation {stop}"
        gap = 1 - self.lower_bound / self.cost if self.cost else 0
        proof = (
            f"Not proven optimal: the lower bound is {format_cost(self.lower_bound)}, "
            f"{gap:.1%} below the cost."
        )
        if stop:
            proof += f" Saturation {stop}"
        return proof + " Time ran out; give more with --time-limit." * self.timed_out


def summarize(result: Selection) -> Summary:
    space, target = result.space, result.target
    program, price = space.program, Pricer(result.cost_model)
    before, after = survey(program.graphs, target), survey(result.graphs, target)
    views = list(space.as_run(result.graphs, target))
    written = list(space.as_run(program.graphs, target))
    old = tally(program.graphs, written, before, price, program.file_bytes)
    new = tally(result.graphs, views, after, price, result.file_bytes)
    unchecked: Counter[str] = Counter()
    for group in after.unchecked:
        is_cast = group.op.kind.name == "cast"
        unchecked[f"cast {group.signature}" if is_cast else group.op.name] += group.count
    moved = [
        (
            view.bytes,
            any(space.sizes.is_guess(v.likely_shape) for v in (*node.reads(), *node.results) if v),
        )
        for node, view in views
        if not view.is_constant
    ]
    guessed = sum(size for size, is_guess in moved if is_guess)
    on_host, range_advice = fallbacks_of(result)
    return Summary(
        outcome=_outcome(result, before, after, old, new),
        model=program.label,
        target=target.name,
        numerics=str(result.numerics),
        changed=result.changed,
        before=old,
        after=new,
        cost=result.cost,
        cost_unit=unit_of(result.cost_model),
        lower_bound=result.lower_bound,
        optimal=result.optimal,
        timed_out=result.timed_out,
        stop_reason=result.stop_reason,
        assumptions=_assumptions(result) if result.changed else [],
        repairs=[*program.repairs],
        lossy_steps=space.prepared.lossy_steps if result.changed else [],
        guessed_sizes=dict(space.sizes.guessed) if guessed else {},
        guessed_share=guessed / sum(size for size, _ in moved) if guessed else 0.0,
        unchecked=[f"{name} ({count})" for name, count in unchecked.items()],
        fallbacks=on_host,
        advice=[*range_advice, *advice(result, new)],
        timings=dict(result.timings),
        objective=result.objective,
        vela=result.vela,
        precision=result.precision,
    )


def _outcome(result: Selection, before: Legality, after: Legality, old: Tally, new: Tally) -> str:
    can_run = result.target.runtime and after.ok and not after.unchecked
    if not result.changed and result.vela:
        return "Unchanged: Vela has confirmed no gain."
    if not result.changed:
        return f"{'Runs as it is' if can_run else 'Unchanged'}: nothing found is cheaper."
    if result.vela and result.vela.refusal:
        return "Rewritten, but Vela cannot confirm it."
    if after.ok and not before.ok:
        return "Did not load; now runs." if can_run else "Was not legal; now is."
    if result.space.program.repairs:
        return "Did not load; now runs." if can_run else "Was ill-typed; now repaired."
    state = "Still runs" if can_run else "Rewritten"
    # The price of a copy is notional, so a share of the cost would promise too much.
    if old.copies_to_host != new.copies_to_host:
        return (
            f"{state}, and copies to the host go from {old.copies_to_host} to {new.copies_to_host}."
        )
    if result.vela and result.vela.before and result.vela.after:
        saved = 1 - result.vela.after.cycles / max(result.vela.before.cycles, 1)
        return f"{state}, and Vela counts {saved:.1%} fewer cycles."
    share = round(new.cost / old.cost - 1, 3) if old.cost else 0
    change = f"{abs(share):.1%} {'less' if share < 0 else 'more'}" if share else "about the same"
    return f"{state}, and costs {change}."


def _assumptions(result: Selection) -> list[str]:
    prepared, options = result.space.prepared, result.space.options
    assumptions = promises(prepared.graphs[0], options.ranges)
    changes: dict[str, list[str]] = {}
    for old, new in prepared.retyped.items():
        changes.setdefault(f"{new.dtype}, cast to or from {old.dtype}", []).append(old.name)
    assumptions += [
        f"callers pass or take {some(names)} as {how}" for how, names in changes.items()
    ]
    if kept := [value.name for graph in walk(result.graphs) for value in graph.kept]:
        assumptions.append(f"name, dtype and rounding must stay for {some(kept)}")
    if prepared.evaluated:
        assumptions.append(
            f"NumPy's rounding will do for {some(prepared.evaluated)}, which only constants feed "
            "and the target cannot compute"
        )
    if prepared.dropped_roundings:
        count = prepared.dropped_roundings
        assumptions.append(f"{options.numerics} may drop roundings, and dropped {count:,}")
    return assumptions


def _grouped(steps: list[LossyStep]) -> dict[tuple[str, str], list[str]]:
    groups: dict[tuple[str, str], list[str]] = {}
    for step in steps:
        groups.setdefault((step.op, step.change), []).append(step.node)
    return groups

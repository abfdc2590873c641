"""The figures before and after, the proof, and the assumptions: as text and as data."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from egraph.ir import walk
from egraph.numerics.levels import Numerics
from egraph.numerics.lossy import LossyStep
from egraph.report.runtime_casts import as_runtime_runs
from egraph.report.tally import Tally, tally
from egraph.saturation.pricing import Pricer
from egraph.targets.legality import survey

if TYPE_CHECKING:
    from egraph.result import Result

_WIDTH = 100
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Summary:
    model: str
    target: str
    numerics: str
    changed: bool
    before: Tally
    #: The input with the casts that its runtime would insert, if it would. An estimate.
    runtime: Tally | None
    after: Tally
    cost: float
    lower_bound: float
    optimal: bool
    timed_out: bool
    stop_reason: str
    #: All that the result relies on besides the model: ranges, new dtypes, dropped roundings.
    assumptions: list[str]
    lossy_steps: list[LossyStep]
    #: The sizes that were guessed, and the share of the bytes moved that depends on them.
    guessed_sizes: dict[str, int]
    guessed_share: float
    unchecked: list[str]
    timings: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`."""
        return asdict(self)

    def __str__(self) -> str:
        notes = (
            textwrap.fill(note, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            for note in self.notes()
        )
        heading = f"{self.model} for {self.target}, numerics {self.numerics}"
        table = self.table()
        widths = [max(len(row[column]) for row in table) for column in range(len(table[0]))]
        lines = [
            "   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for label, *cells in table
        ]
        return "\n".join([heading, "", *lines, "", *notes])

    def table(self) -> list[list[str]]:
        """A heading row, then a row for each figure."""
        tallies = {
            "before": self.before,
            "as the runtime casts it": self.runtime,
            "after": self.after,
        }
        shown = {name: each for name, each in tallies.items() if each}
        figures: dict[str, Any] = {
            "illegal_ops": "{:,}".format,
            "casts": "{:,}".format,
            "cast_bytes": format_bytes,
            "transposes": "{:,}".format,
            "transpose_bytes": format_bytes,
            "cost": format_cost,
        }
        rows = [
            [name.replace("_", " "), *(spell(getattr(each, name)) for each in shown.values())]
            for name, spell in figures.items()
            if self.before.transposes or not name.startswith("transpose")
        ]
        return [["", *shown], *rows]

    def notes(self) -> list[str]:
        """The proof, and each caveat, as sentences."""
        notes = [f"{self._proof()} Took {sum(self.timings.values()):.2f} s."]
        if not self.changed:
            notes.append("The input is legal and nothing found is cheaper, so it is unchanged.")
        if self.runtime and self.after.cost > self.runtime.cost:
            faster = "For more speed, use --numerics relaxed."
            notes.append(
                "The runtime can run the input by inserting casts of its own (estimated above). "
                f"It drops roundings that {self.numerics} keeps, so this result can be "
                f"slower than the input. {faster if self.numerics != Numerics.RELAXED else ''}"
            )
        if self.guessed_sizes:
            sizes = _some([f"{name}={size}" for name, size in self.guessed_sizes.items()], str)
            notes.append(
                f"Guessed sizes: {sizes}. {self.guessed_share:.0%} of the bytes moved depend on "
                "them; set them with --dim."
            )
        notes += [f"Assumed: {assumption}." for assumption in self.assumptions]
        for (op, change), steps in _grouped(self.lossy_steps).items():
            notes.append(f"Lossy: {op} with {change}: {', '.join(map(repr, steps))}.")
        if self.unchecked:
            notes.append(
                f"Unchecked, as the target cannot judge them: {', '.join(self.unchecked)}."
            )
        return notes

    def _proof(self) -> str:
        stop = "" if self.stop_reason == "saturated" else f"stopped at its {self.stop_reason}."
        if self.optimal:
            return (
                f"Optimal among the programs explored: saturation {stop}"
                if stop
                else "Proven optimal."
            )
        gap = 1 - self.lower_bound / self.cost if self.cost else 0
        proof = (
            f"Not proven optimal: the lower bound is {format_cost(self.lower_bound)}, "
            f"{gap:.1%} below the cost."
        )
        if self.timed_out:
            proof += " Extraction stopped at its time limit; raise it with --time-limit."
        return f"{proof} Saturation {stop}" if stop else proof


def summarize(result: Result) -> Summary:
    space, target = result.space, result.target
    program, viewer, price = space.program, space.viewer(target), Pricer(result.cost_model)
    before, after = survey(program.graphs, target), survey(result.graphs, target)
    runtime = None
    if before.ok and before.widened:
        as_run = as_runtime_runs(program, program.graphs, target)
        runtime = tally(as_run, survey(as_run, target), viewer, price)
    unchecked: Counter[str] = Counter()
    for group in after.unchecked:
        is_cast = group.op.kind.name == "cast"
        unchecked[f"cast {group.signature}" if is_cast else group.op.name] += group.count
    moved = [
        (
            view.bytes,
            any(space.sizes.is_guess(v.shape) for v in (*node.reads(), *node.results) if v),
        )
        for node, view in viewer.nodes(result.graphs)
        if not view.is_constant
    ]
    guessed = sum(size for size, is_guess in moved if is_guess)
    return Summary(
        model=program.label,
        target=target.name,
        numerics=str(space.options.numerics),
        changed=result.changed,
        before=tally(program.graphs, before, viewer, price),
        runtime=runtime,
        after=tally(result.graphs, after, viewer, price),
        cost=result.cost,
        lower_bound=result.lower_bound,
        optimal=result.optimal,
        timed_out=result.timed_out,
        stop_reason=space.stop_reason,
        assumptions=_assumptions(result) if result.changed else [],
        lossy_steps=space.prepared.lossy_steps if result.changed else [],
        guessed_sizes=dict(space.sizes.guessed) if guessed else {},
        guessed_share=guessed / sum(size for size, _ in moved) if guessed else 0.0,
        unchecked=[f"{name} ({count})" for name, count in unchecked.items()],
        timings=dict(result.timings),
    )


def _assumptions(result: Result) -> list[str]:
    prepared, options = result.space.prepared, result.space.options
    assumptions = [f"{name!r} lies in {low}:{high}" for name, (low, high) in options.ranges.items()]
    changes: dict[str, list[str]] = {}
    for old, new in prepared.retyped.items():
        changes.setdefault(f"{new.dtype}, cast to or from {old.dtype}", []).append(old.name)
    assumptions += [
        f"callers pass or take {_some(names)} as {how}" for how, names in changes.items()
    ]
    if kept := [value.name for graph in walk(result.graphs) for value in graph.kept]:
        assumptions.append(f"name, dtype and rounding must stay for {_some(kept)}")
    if prepared.evaluated:
        assumptions.append(
            f"NumPy's rounding will do for {_some(prepared.evaluated)}, which only constants feed "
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


def _some(names: list[str], spell: Callable[[str], str] = repr) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(spell, names[:_NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_cost(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else f"{cost:.4g}"

"""Each rule alone, on sample graphs: whatever it makes equal must have the same bits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from egraph import formats
from egraph.api import saturate
from egraph.ir import Program
from egraph.ir.graph import Array
from egraph.rules import FAMILIES
from egraph.rules.language import Family, Rule, rules_of
from egraph.saturation.engine import IllTypedRuleError
from egraph.soundness.agreement import find_disagreement
from egraph.soundness.instances import instances_of
from egraph.soundness.samples import sample_models
from egraph.targets import Target, load

#: Between them these lack kernels and casts of every sort, so that every rule has work to do.
_TARGETS = ("any", "onnxruntime-cpu", "TOSA-1.0+INT+FP", "TOSA-1.0+FP", "onnxruntime-webgpu")


@cache
def _targets() -> list[Target]:
    prices_shapes = replace(load("any"), name="any with costs", cost="ethos-u85")
    return [*(_faultless(load(name)) for name in _TARGETS), prices_shapes]


def _faultless(target: Target) -> Target:
    """Without what its kernels do wrong, which would only keep rules from firing."""
    rows = tuple(row for row in target.rows if row.verb != "departs")
    return replace(target, rows=rows, host=target.host and _faultless(target.host))


@dataclass(frozen=True)
class Counterexample:
    #: Two terms that the rule made equal (or nothing, if it is ill-typed),
    first: str
    second: str
    #: how they differ,
    detail: str
    #: and on what.
    inputs: dict[str, Array] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.first} is not {self.second}: {self.detail}" if self.first else self.detail


@dataclass(frozen=True)
class RuleCheck:
    rule: str
    #: Whether the rule matched in any of the graphs. If not, nothing was learnt of it.
    fired: bool
    counterexample: Counterexample | None

    @property
    def passed(self) -> bool:
        return self.fired and self.counterexample is None

    def __str__(self) -> str:
        if self.counterexample:
            return f"{self.rule}: unsound. {self.counterexample}"
        return f"{self.rule}: " + ("no counterexample" if self.fired else "never fired")


def check_rules(
    family: Family, models: Iterable[object] | None = None, *, seed: int = 0
) -> list[RuleCheck]:
    """Look for a counterexample to each rule of `family`.

    The graphs are `models`, or else small ones: the rule's own left side in several dtypes and
    shapes, and every pair of common ops and of casts. Passing is evidence, and no proof.
    """
    programs = [formats.read(model) for model in (sample_models() if models is None else models)]
    by_name: dict[str, list[Rule]] = {}
    for rule in rules_of(family):
        by_name.setdefault(rule.name, []).append(rule)
    return [
        _check(rules, [*([] if models else instances_of(rules)), *programs], seed)
        for rules in by_name.values()
    ]


def _check(rules: Sequence[Rule], programs: Sequence[Program], seed: int) -> RuleCheck:
    alone: list[str | Family] = [lambda: rules, *(f"-{ours}" for ours in FAMILIES)]
    name, fired = rules[0].name, False
    for program in programs:
        try:
            space = saturate(program, _targets(), "exact", rules=alone)
        except IllTypedRuleError as error:
            return RuleCheck(name, True, Counterexample("", "", str(error), {}))
        if space.rules[name].matches:
            fired = True
            if found := find_disagreement(space.terms, seed):
                return RuleCheck(name, fired, Counterexample(*found))
    return RuleCheck(name, fired, None)

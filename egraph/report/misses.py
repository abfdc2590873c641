"""Why a rule never fired. Saturation runs again, with copies of the rule that lack guards."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from egraph.errors import InputError, did_you_mean
from egraph.rules.language import Rule, rules_of
from egraph.rules.terms import Tensor
from egraph.saturation import engine
from egraph.saturation.lift import Lifted
from egraph.selection.saturated import Saturated
from egraph.stages import DEFAULT_TIME_LIMIT


@dataclass(frozen=True)
class Miss:
    rule: str
    #: `pattern`, `guard`, `right side` or `budget`. None if the rule fired.
    failed: str | None
    text: str
    #: The first guard that no match gets past, counted from 1.
    guard: int | None = None

    def __str__(self) -> str:
        return f"Rule {self.rule!r} {self.text}"


def why_not(space: Saturated, name: str) -> Miss:
    if name not in space.rules:
        raise InputError(f"this space has no rule {name!r}.{did_you_mean(name, space.rules)}")
    if matches := space.rules[name].matches:
        return Miss(name, None, f"fired, on {matches:,} match{'es' * (matches > 1)}.")
    families = space.options.families
    rules = [rule for family in families for rule in rules_of(family) if rule.name == name]
    # Each says that the left side equals itself, so it counts matches and adds nothing.
    probes = {
        (rule, count): Rule(
            f"{name} {at} {count}", rule.left, rule.left, rule.guards[:count], False
        )
        for at, rule in enumerate(rules)
        for count in range(len(rule.guards) + 1)
    }

    def probing() -> Iterator[Rule]:
        yield from probes.values()

    (lifted := Lifted(space.prepared)).add_rows()
    _, run = engine.saturate(lifted, [*families, probing], time.monotonic() + DEFAULT_TIME_LIMIT)
    held = [key for key, probe in probes.items() if run.rules[probe.name].matches]
    if run.rules[name].matches or (not held and space.stop_reason != "saturated"):
        return Miss(
            name, "budget", f"had no match when saturation reached its {space.stop_reason}."
        )
    if not held:
        outside = " An op that stays outside the e-graph matches none." * bool(lifted.pinned)
        return Miss(name, "pattern", f"never fired: its pattern matches nothing.{outside}")
    rule, count = max(held, key=lambda key: key[1])
    if count < len(rule.guards):
        guard = f"guard {count + 1} of {len(rule.guards)}{_called(rule.guards[count])}"
        text = f"never fired: its pattern matches, but {guard} fails wherever it is reached."
        return Miss(name, "guard", text, count + 1)
    why = "; ".join(sorted(space.rules[name].refusals)) or "it gives no tensor for any match"
    text = f"never fired: its pattern and guards hold, but not its right side: {why}."
    return Miss(name, "right side", text)


def _called(guard: object) -> str:
    if isinstance(guard, Tensor):
        return ", a tensor that must exist too,"
    name = getattr(getattr(guard, "function", None), "__name__", "__")
    return "" if name.startswith(("__", "<")) else f", `{name.strip('_')}`,"

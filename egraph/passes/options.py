"""What a space is saturated under."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from egraph.errors import InputError, did_you_mean
from egraph.ir import DType
from egraph.passes.levels import Numerics
from egraph.rules import FAMILIES
from egraph.rules.language import Family
from egraph.targets.support import Leaving


@dataclass(frozen=True)
class Options:
    numerics: Numerics
    allow_lossy: bool
    dims: Mapping[str, int]
    ranges: Mapping[str, tuple[float, float]]
    keep: Collection[str]
    io_dtypes: Mapping[str, DType]
    families: tuple[Family, ...]
    wide_weights: bool = False
    #: False if no target was named, so that the model should stay fit for any other.
    is_targeted: bool = True

    @property
    def has_only_our_rules(self) -> bool:
        return {*self.families} <= {*FAMILIES.values()}

    @property
    def leaving(self) -> Leaving:
        leaving = Leaving.NOTHING if self.is_targeted else Leaving.ILLEGAL
        if self.numerics is Numerics.RUNTIME:
            leaving |= Leaving.WIDENED
        return leaving if self.numerics.drops_roundings else leaving | Leaving.PATTERNS


def chosen_families(rules: Sequence[str | Family]) -> tuple[Family, ...]:
    """Our families, less each named with a minus, plus each function.

    Naming a family without a minus selects only those so named.
    """
    names = [rule for rule in rules if isinstance(rule, str)]
    for name in (name.removeprefix("-") for name in names):
        if name not in FAMILIES:
            raise InputError(
                f"unknown rule family {name!r}.{did_you_mean(name, FAMILIES)} "
                f"The families are {', '.join(FAMILIES)}."
            )
    selected = {name for name in names if name in FAMILIES} or FAMILIES
    ours = [FAMILIES[name] for name in FAMILIES if name in selected and f"-{name}" not in names]
    theirs = [rule for rule in rules if not isinstance(rule, str)]
    for rule in theirs:
        if not callable(rule):
            raise InputError(
                f"a rule family is a name or a function that yields rules, not {rule!r}."
            )
    return tuple(dict.fromkeys([*ours, *theirs]))

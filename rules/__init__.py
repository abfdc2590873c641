"""The egglog language and the rewrite rules. A family is a plain function that yields rules."""

from collections.abc import Callable, Iterable

from rules.chains import chains
from rules.commutation import commutation
from rules.insertion import insertion
from rules.language import Rule
from rules.layout import layout
from rules.quantization import quantization
from rules.routes import routes

Family = Callable[..., Iterable[Rule]]

#: These end by themselves, and are all that a legal program needs.
LEGALIZING: dict[str, Family] = {"insertion": insertion, "chains": chains, "routes": routes}
#: These only lower the cost, and run under a budget.
IMPROVING: dict[str, Family] = {
    "commutation": commutation,
    "layout": layout,
    "quantization": quantization,
}
FAMILIES = LEGALIZING | IMPROVING

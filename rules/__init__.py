"""The rule language, and our rules. A family is a plain function that yields rules."""

from .chains import chains
from .commutation import commutation
from .expansion import expansion
from .halves import halves
from .insertion import insertion
from .language import Family
from .layout import layout
from .logic import logic
from .padding import padding
from .quantization import quantization
from .reshaping import reshaping
from .routes import routes

#: These end by themselves, and are all that a legal program needs.
LEGALIZING: dict[str, Family] = {
    "insertion": insertion,
    "chains": chains,
    "routes": routes,
    "expansion": expansion,
    "logic": logic,
    "halves": halves,
}
#: The others only lower the cost, and run under a budget.
FAMILIES: dict[str, Family] = {
    **LEGALIZING,
    "commutation": commutation,
    "layout": layout,
    "quantization": quantization,
    "padding": padding,
    "reshaping": reshaping,
}

"""castopt: the cheapest legal dtypes, casts and layouts for a tensor graph."""

from importlib import import_module
from typing import TYPE_CHECKING

from egraph.errors import CastoptError, InputError, NoLegalProgramError

if TYPE_CHECKING:
    from egraph.api import optimize, saturate, score
    from egraph.result import Result
    from egraph.space import Space
    from egraph.targets import Target
    from egraph.targets.legality import check
    from egraph.verification import verify
    from extract.costs import ENode

# egglog and onnx take most of a second to import, which `castopt --help` should not pay.
_HOMES = {
    "ENode": "extract.costs",
    "Result": "egraph.result",
    "Space": "egraph.space",
    "Target": "egraph.targets",
    "check": "egraph.targets.legality",
    "optimize": "egraph.api",
    "saturate": "egraph.api",
    "score": "egraph.api",
    "verify": "egraph.verification",
}

__all__ = [
    "CastoptError",
    "ENode",
    "InputError",
    "NoLegalProgramError",
    "Result",
    "Space",
    "Target",
    "check",
    "optimize",
    "saturate",
    "score",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

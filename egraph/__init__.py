"""castopt: the cheapest legal dtypes, casts and layouts for a tensor graph."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from egraph.errors import CastoptError, InputError, NoLegalProgramError

if TYPE_CHECKING:
    from egraph.api import optimize, saturate, score
    from egraph.builder import GraphBuilder
    from egraph.calibration import calibrate
    from egraph.experiments import missing_kernels, sweep
    from egraph.report.explanations import Explanation
    from egraph.result import Result
    from egraph.soundness import check_rules
    from egraph.space import Space
    from egraph.targets import Target
    from egraph.targets.legality import check
    from egraph.verification import verify
    from extract.costs import ENode
    from extract.roofline import Roofline

# egglog and onnx take most of a second to import, which `castopt --help` should not pay.
_HOMES = {
    "ENode": "extract.costs",
    "Explanation": "egraph.report.explanations",
    "GraphBuilder": "egraph.builder",
    "Result": "egraph.result",
    "Roofline": "extract.roofline",
    "Space": "egraph.space",
    "Target": "egraph.targets",
    "calibrate": "egraph.calibration",
    "check": "egraph.targets.legality",
    "check_rules": "egraph.soundness",
    "missing_kernels": "egraph.experiments",
    "optimize": "egraph.api",
    "saturate": "egraph.api",
    "score": "egraph.api",
    "sweep": "egraph.experiments",
    "verify": "egraph.verification",
}

__all__ = [
    "CastoptError",
    "ENode",
    "Explanation",
    "GraphBuilder",
    "InputError",
    "NoLegalProgramError",
    "Result",
    "Roofline",
    "Space",
    "Target",
    "calibrate",
    "check",
    "check_rules",
    "missing_kernels",
    "optimize",
    "saturate",
    "score",
    "sweep",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _refuse_shadowed_packages()
    return getattr(import_module(_HOMES[name]), name)


def _refuse_shadowed_packages() -> None:
    """`rules` and `extract` are common names, and Python looks in the script's folder first."""
    for package in ("rules", "extract"):
        spec = find_spec(package)
        if spec and spec.origin and Path(spec.origin).parent != Path(__file__).parents[1] / package:
            raise CastoptError(
                f"{spec.origin} hides castopt's own package {package!r}. Rename it, "
                "or keep its folder off the import path, as `python -P` does."
            )


def __dir__() -> list[str]:
    return __all__

"""castopt: the cheapest legal dtypes, casts and layouts for a tensor graph."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from egraph.errors import CastoptError, InputError, NoLegalProgramError
from egraph.saturation import forks as _forks  # noqa: F401  It must see each fork.

if TYPE_CHECKING:
    from egraph.api import optimize, saturate, score
    from egraph.api.result import Result
    from egraph.api.space import Space
    from egraph.benchmarks.harness import bench
    from egraph.costs.calibration import calibrate
    from egraph.costs.models import ENode
    from egraph.costs.roofline import Roofline
    from egraph.experiments import missing_kernels, sweep
    from egraph.extractors import TypedProblem
    from egraph.formats.onnx.builder import GraphBuilder
    from egraph.report.explanations import Explanation
    from egraph.soundness import check_rules
    from egraph.targets import Target
    from egraph.targets.legality import check
    from egraph.verification import verify

# `rules`, `extract` and `benchmarks` are common names, so they are imported as parts of this
# package. A wheel has them inside it, and a checkout beside it.
if (_checkout := Path(__file__).parents[1]).joinpath("pyproject.toml").exists():
    __path__.append(str(_checkout))

# egglog and onnx take most of a second to import, which `castopt --help` should not pay.
_HOMES = {
    "ENode": "egraph.costs.models",
    "Explanation": "egraph.report.explanations",
    "GraphBuilder": "egraph.formats.onnx.builder",
    "Result": "egraph.api.result",
    "Roofline": "egraph.costs.roofline",
    "Space": "egraph.api.space",
    "Target": "egraph.targets",
    "TypedProblem": "egraph.extractors",
    "bench": "egraph.benchmarks.harness",
    "calibrate": "egraph.costs.calibration",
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
    "TypedProblem",
    "bench",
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
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

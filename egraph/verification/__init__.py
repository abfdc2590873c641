"""Running two models on the same inputs, and comparing what they give."""

from egraph.verification.result import Outcome, OutputReport, Verification
from egraph.verification.verifier import verify

__all__ = ["Outcome", "OutputReport", "Verification", "verify"]

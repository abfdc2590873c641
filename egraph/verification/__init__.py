"""Running two models on the same inputs, and comparing what they give."""

from egraph.verification.result import Measurement, Outcome, OutputReport, Runs, Verification
from egraph.verification.verifier import verify

__all__ = ["Measurement", "Outcome", "OutputReport", "Runs", "Verification", "verify"]

"""The harness that looks for a counterexample to a rule."""

from egraph.soundness.harness import Counterexample, RuleCheck, check_rules

__all__ = ["Counterexample", "RuleCheck", "check_rules"]

"""A cost table measured on ONNX Runtime, on this machine."""

from egraph.costs.calibration.calibrator import calibrate

__all__ = ["calibrate"]

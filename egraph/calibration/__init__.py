"""A cost table measured on ONNX Runtime, on this machine."""

from egraph.calibration.calibrator import calibrate

__all__ = ["calibrate"]

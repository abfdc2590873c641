"""Cost models: what one sees of an op, the built-in ones, tables, and their calibration."""

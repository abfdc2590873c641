"""Comparisons with other tools. Run `python -m benchmarks --help`."""

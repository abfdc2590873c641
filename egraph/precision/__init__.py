"""`--precision`: which values to round to f16 or bf16, settled on the graph before saturation."""

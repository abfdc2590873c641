"""Makes benchmark models from PyTorch. Needs the `export` extra."""

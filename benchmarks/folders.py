"""Where the benchmark's models are. Each has an `.npz` beside it: its inputs, and `output`."""

from pathlib import Path

from platformdirs import user_cache_path

BUNDLED = Path(__file__).parents[1] / "examples" / "models"
FULL_SIZE = user_cache_path("castopt") / "models"

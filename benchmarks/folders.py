"""Where the benchmark's models are, and where a comparison is saved."""

from pathlib import Path

from platformdirs import user_cache_path

from egraph.files import PathLike, check_writable

_SUFFIXES = (".csv", ".json", ".md", ".pdf", ".svg")
#: Each model has an `.npz` beside it: its inputs, and `output`. Only a checkout has these.
BUNDLED = Path(__file__).parents[1] / "examples" / "models"
FULL_SIZE = user_cache_path("castopt") / "models"


def files_of(stem: PathLike) -> list[Path]:
    """Raises unless all can be written. A stem may end in one of the suffixes."""
    check_writable(stem)
    base = Path(stem).with_suffix("") if Path(stem).suffix in _SUFFIXES else stem
    files = [Path(f"{base}{suffix}") for suffix in _SUFFIXES]
    for file in files:
        check_writable(file)
    return files

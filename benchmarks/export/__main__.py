"""`python -m benchmarks.export [GLOB]...` makes the full-size models that are not cached yet."""

from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.export.pretrained import MODELS
from benchmarks.folders import FULL_SIZE


def main(
    globs: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(MODELS)}.")] = None,
) -> None:
    """Export full-size models from huggingface.co into the user's cache folder."""
    names = [name for name in MODELS if any(fnmatch(name, glob) for glob in globs or ["*"])]
    if not names:
        raise typer.BadParameter(f"no model matches. The models are {', '.join(MODELS)}.")
    FULL_SIZE.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (FULL_SIZE / name).exists():
            _export(name)
        print(FULL_SIZE / name)


def _export(name: str) -> None:
    with TemporaryDirectory(dir=FULL_SIZE) as folder:
        draft = Path(folder, name)
        MODELS[name](draft)
        # The model goes last, so that one that is there is complete.
        for file in sorted(draft.parent.glob(f"{draft.stem}.*"), key=lambda file: file == draft):
            file.rename(FULL_SIZE / file.name)


if __name__ == "__main__":
    typer.run(main)

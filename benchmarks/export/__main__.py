"""`python -m benchmarks.export [GLOB]...` makes the benchmark's models that are not cached yet."""

from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from ..folders import FULL_SIZE
from . import calibration, pretrained, random_weights, speech

_FOLDERS = {"webgpu": random_weights.MODELS | speech.MODELS, "precision": calibration.MODELS}
MODELS = pretrained.MODELS | {
    f"{folder}/{name}": write for folder, each in _FOLDERS.items() for name, write in each.items()
}


def main(
    globs: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(MODELS)}.")] = None,
) -> None:
    """Export or download models into the user's cache folder."""
    names = [name for name in MODELS if any(fnmatch(name, glob) for glob in globs or ["*"])]
    if not names:
        raise typer.BadParameter(f"no model matches. The models are {', '.join(MODELS)}.")
    for name in names:
        if not (FULL_SIZE / name).exists():
            _export(name)
        print(FULL_SIZE / name)


def _export(name: str) -> None:
    path = FULL_SIZE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        MODELS[name](draft)
        # The model goes last, so that one that is there is complete.
        for file in sorted(draft.parent.glob(f"{draft.stem}.*"), key=lambda file: file == draft):
            file.rename(path.with_name(file.name))


if __name__ == "__main__":
    typer.run(main)

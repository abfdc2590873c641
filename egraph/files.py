"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from egraph.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse a path that can never be written, before any work is done."""
    final = Path(path).resolve()
    if final.exists() and not final.is_file():
        raise InputError(f"{path}: cannot write here: it is not a regular file.")
    if not final.parent.is_dir():
        raise InputError(f"{path}: cannot write here: there is no folder {final.parent}.")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` only if the block ends without an error."""
    check_writable(path)
    final = Path(path).resolve()
    draft = final.with_name(f".castopt-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)

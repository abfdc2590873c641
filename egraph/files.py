"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from egraph.errors import InputError

PathLike = str | os.PathLike[str]

_WRITEBACK_BYTES = 1 << 22


def check_writable(path: PathLike) -> None:
    """Refuse a path that can never be written, before any work is done."""
    final = Path(os.path.realpath(path))
    with _as_input_error(path):
        if os.path.basename(path) in ("", ".", ".."):  # noqa: PTH119  Path drops a last slash.
            raise OSError("this names a folder. Name a file in it")
        if not final.parent.is_dir():
            raise OSError(f"there is no folder {final.parent}")
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(final.stat().st_mode):
                raise OSError("it is not a regular file")
        if not os.access(final.parent, os.W_OK):
            raise OSError(f"the folder {final.parent} is read-only")


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A fresh name for a file, which is removed unless the block has renamed it."""
    draft = folder / f".castopt-{secrets.token_hex(6)}.tmp"
    # It also runs at exit, which a signal can bring about before the block unwinds.
    remove = weakref.finalize(draft_in, draft.unlink, missing_ok=True)
    try:
        yield draft
    finally:
        remove()


@contextmanager
def synced(path: Path) -> Iterator[BinaryIO]:
    """Open a new file that is on the disk when the block ends."""
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_chunks(file: BinaryIO, chunks: Iterable[bytes | memoryview]) -> None:
    """Write a large new file. The disk starts on it at once, which leaves little for the sync."""
    started = written = 0
    for chunk in chunks:
        written += file.write(chunk)
        if sys.platform == "linux" and written - started >= _WRITEBACK_BYTES:
            os.posix_fadvise(file.fileno(), started, written - started, os.POSIX_FADV_DONTNEED)
            started = written


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` only if the block ends without an error."""
    check_writable(path)
    final = Path(path).resolve()
    with _as_input_error(path), draft_in(final.parent) as draft:
        with synced(draft) as file:
            yield file
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)


@contextmanager
def _as_input_error(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror or error}.") from error

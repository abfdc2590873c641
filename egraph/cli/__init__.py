"""The `castopt` command. Each subcommand only parses and prints, and imports what it runs late."""

import atexit
import errno
import gc
import io
import signal
import sys
from typing import NoReturn

from egraph.cli.output import tell
from egraph.errors import CastoptError

#: A command keeps nearly all that its imports and its model allocate, so it seldom has garbage.
_ALLOCATIONS_PER_COLLECTION = 500_000
_OUT_OF_MEMORY = "out of memory. Free some, raise any `ulimit` on it, or use a larger machine."


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name from a model may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # Or Python would scan every object once more as it exits.
    atexit.register(gc.freeze)
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except CastoptError as error:
        _fail(str(error), error.exit_code)
    except (MemoryError, OSError) as error:
        if isinstance(error, MemoryError) or error.errno == errno.ENOMEM:
            _fail(_OUT_OF_MEMORY)
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}.")
    except ImportError as error:
        # The loader says no more than this of a library that has no room.
        if "failed to map segment" not in str(error):
            raise
        _fail(_OUT_OF_MEMORY)
    finally:
        gc.set_threshold(*thresholds)


def _run() -> None:
    """Imports late, so that Ctrl-C during an import ends the command quietly too."""
    from egraph.cli.signals import stopping_promptly

    with stopping_promptly():
        from egraph.cli.commands import app

        app(prog_name="castopt")


def _fail(message: str, exit_code: int = CastoptError.exit_code) -> NoReturn:
    tell(f"castopt: {message}")
    sys.exit(exit_code)

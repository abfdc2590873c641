"""An object in a process of its own, whose memory is its own and whose crash is only an error.

Unlike a worker of `multiprocessing`, it does not import the caller's script again. loky would
replace a worker whose memory grows, as a running model's does.
"""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any


class WorkerError(Exception):
    """A call raised an error, or its process died."""


class Worker:
    """Holds `make(*arguments)`. The process starts on the first call, and again after a crash."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._recipe = partial(make, *arguments)
        self._process: subprocess.Popen[bytes] | None = None
        self.has_crashed = False

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """`function(the object, *arguments)`."""
        requests: list[object] = [(function, arguments)]
        if self._process is None:
            self._process = self._start()
            requests.insert(0, self._recipe)
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            for request in requests:
                pickle.dump(request, process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code = process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            self.stop()
            self.has_crashed = True
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise WorkerError(": ".join([f"its process died ({cause})", *last_words])) from None
        if error:
            raise WorkerError(error)
        return result

    def stop(self) -> None:
        if self._process:
            self._process = None
            self._kill()

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = TemporaryFile()  # noqa: SIM115  `_kill` closes it.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        # It also runs at exit, which a signal can bring about before `stop`.
        self._kill = weakref.finalize(self, _kill, process, self._log)
        return process


def serve() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    # What a library prints must not end up among the replies.
    os.dup2(2, 1)
    held = cache(pickle.load(requests))
    while requests.peek(1):
        function, arguments = pickle.load(requests)
        try:
            reply = function(held(), *arguments), ""
        except Exception as error:  # A runtime's errors share no narrower base.
            reply = None, " ".join(str(error).split()) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()


def peak_memory(_: object) -> int | None:
    """The most bytes that this process has had resident, or None where that is not known."""
    if sys.platform == "linux":
        # `getrusage` would count the parent's peak from before the `exec` too.
        status = Path("/proc/self/status").read_text("ascii", "replace")
        peak = status.partition("VmHWM:")[2].split()
        return int(peak[0]) * 1024 if peak else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _kill(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    # Leaving the block closes the pipes, which can be broken, and waits for the process.
    with suppress(OSError), log, process:
        process.kill()

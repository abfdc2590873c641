"""Ending the command at once on Ctrl-C or a polite kill, whatever it is running."""

import atexit
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

_KILLS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_STOPS = (signal.SIGINT, *_KILLS)
_GRACE_SECONDS = 0.5
_SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def stopping_promptly() -> Iterator[None]:
    """On a signal, exit with 128 plus its number, without a traceback or a temporary file.

    Python runs a handler only once native code returns, which can take egglog many seconds. So a
    thread waits for the signal too, and ends the process if the block is slow to unwind.
    """
    unwound = Event()
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    watcher = Thread(target=_watch, args=(receiver, unwound), daemon=True)
    watcher.start()
    wakeup = signal.set_wakeup_fd(sender.fileno())
    # Under `nohup` a hang-up is ignored, and must stay so.
    kills = [number for number in _KILLS if signal.getsignal(number) is not signal.SIG_IGN]
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in kills}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
        unwound.set()
        sender.shutdown(socket.SHUT_WR)
        watcher.join()
        sender.close()


def _watch(receiver: socket.socket, unwound: Event) -> None:
    with receiver:
        while numbers := receiver.recv(1):
            if numbers[0] in _STOPS:
                if not unwound.wait(_GRACE_SECONDS) and sys.stderr.isatty():
                    print(_SHOW_CURSOR, file=sys.stderr, flush=True)
                # These remove drafts and temporary folders, and `os._exit` would skip them.
                atexit._run_exitfuncs()
                os._exit(128 + numbers[0])

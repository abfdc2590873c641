"""Deadlines, as readings of `time.monotonic`."""

from time import monotonic


def check(deadline: float) -> None:
    """Give up the work in hand if the deadline has passed."""
    if monotonic() > deadline:
        raise TimeoutError

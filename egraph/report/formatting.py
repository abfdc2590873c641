"""Numbers and lists as a report shows them."""

from collections.abc import Callable, Sequence

_NAMES_SHOWN = 4


def some(names: Sequence[str], format_number: Callable[[str], str] = repr) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(format_number, names[:_NAMES_SHOWN])) + (
        f" and {more} more" if more > 0 else ""
    )


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_cost(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else f"{cost:.4g}"

"""Numbers as a report shows them."""

from egraph.ir import DType, Shape


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_type(dtype: DType, shape: Shape | None) -> str:
    if shape is None:
        return str(dtype)
    return f"{dtype}[{','.join('?' if size is None else str(size) for size in shape)}]"


def format_cost(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else f"{cost:.4g}"


def format_number(number: float) -> str:
    """Every digit that tells the number from its neighbours, and no `.0`."""
    return str(number).lower().removesuffix(".0")


def printable(text: str) -> str:
    """With each control character spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)

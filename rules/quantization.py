"""Quantizing and dequantizing with one scale for the whole tensor are conversions, like casts."""

from collections.abc import Iterator

from egglog import eq, i64, rule, set_

from rules import facts
from rules.facts import model_operands
from rules.language import Operands, Rule, Tensor, apply, cons, dtype, equality, shape


def quantization(
    x: Tensor,
    y: Tensor,
    scales: Operands,
    xs: Operands,
    op: i64,
    other: i64,
    d: i64,
    e: i64,
    k: i64,
    row: i64,
) -> Iterator[Rule]:
    def convert(tensor: Tensor) -> Tensor:
        return apply(op, d, cons(tensor, scales))

    def layout(tensor: Tensor, result: i64) -> Tensor:
        return apply(other, result, cons(tensor, xs))

    alike = facts.per_tensor(op)
    yield rule(eq(y).to(convert(x)), alike, eq(k).to(shape(x)), name="shape-conversion").then(
        set_(shape(y)).to(k)
    )

    for name, move in (("transpose", Tensor.transpose), ("reshape", Tensor.reshape)):
        yield equality(f"convert-before-{name}", convert(move(x, k)), move(convert(x), k), alike)
        yield equality(f"convert-after-{name}", move(convert(x), k), convert(move(x, k)), alike)

    moves = facts.moves_first(other)
    yield equality(
        "convert-before-layout", convert(layout(x, e)), layout(convert(x), d), alike, moves
    )
    yield equality(
        "convert-after-layout",
        layout(convert(x), d),
        convert(layout(x, e)),
        eq(e).to(dtype(x)),
        alike,
        moves,
    )

    # The other order rounds to the integers' grid, and never cancels.
    yield equality(
        "cancel-requantization",
        convert(apply(other, e, cons(x, xs))),
        x,
        eq(scales).to(model_operands(k)),
        eq(xs).to(model_operands(row)),
        eq(d).to(dtype(x)),
        facts.undoes(op, k, other, row, e),
    )

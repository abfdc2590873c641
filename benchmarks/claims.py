"""What must hold of a comparison on any machine. No claim is about time."""

from collections.abc import Iterator, Sequence

from .compare import INPUT, Row

#: Beyond the error that the input has itself, as a quantized model does.
LARGEST_ERROR = 0.03
#: Each pair is one of ours, and a tool with like numerics whose output must cost no less.
_COSTS_NO_MORE = [
    *(("castopt-exact", other) for other in ("wrap", "greedy-extraction", "egglog-extraction")),
    ("castopt-relaxed", "wrap-and-shorten"),
]
#: As above, for the bytes of casts and transposes that the oracle counted.
_MOVES_NO_MORE = [
    ("castopt", INPUT),
    ("castopt-relaxed", "onnxruntime"),
    ("castopt-any", "mlir-opt"),
]


def broken_claims(rows: Sequence[Row]) -> Iterator[str]:
    """The faults in one model's rows."""
    by_tool = {row.tool: row for row in rows}
    tolerance = LARGEST_ERROR + (by_tool[INPUT].error or 0)
    for row in rows:
        if row.tool in ("castopt", "castopt-exact", "castopt-relaxed"):
            yield from (f"{row.model}: {row.tool} {fault}" for fault in _faults(row, tolerance))
    for pairs, figure, unit in (
        (_COSTS_NO_MORE, lambda row: row.cost, "in cost"),
        (_MOVES_NO_MORE, moved_bytes, "in bytes of casts and transposes"),
    ):
        for ours, theirs in pairs:
            if ours in by_tool and theirs in by_tool:
                own, other = figure(by_tool[ours]), figure(by_tool[theirs])
                if theirs == INPUT and not _is_legal(by_tool[INPUT]):
                    continue
                if own is not None and other is not None and own > other:
                    yield f"{rows[0].model}: {ours} loses to {theirs} {unit}: {own:g} > {other:g}"


def moved_bytes(row: Row) -> int | None:
    judgement = row.judgement
    if not judgement or judgement.cast_bytes is None or judgement.transpose_bytes is None:
        return None
    return judgement.cast_bytes + judgement.transpose_bytes


def _is_legal(row: Row) -> bool:
    return bool(row.judgement and row.judgement.legal)


def _faults(row: Row, tolerance: float) -> Iterator[str]:
    if not row.judgement:
        yield f"failed: {row.timing.failure}"
        return
    if not row.judgement.legal:
        yield f"is illegal: {row.judgement.reason}"
    if not row.timing.reported["optimal"]:
        yield "is not proven optimal"
    if row.tool == "castopt" and row.same_bits is False and row.model.endswith(".onnx"):
        yield "gives other bits than the input"
    if row.error is not None and row.error > tolerance:
        yield f"is off by {row.error:.1%} of the largest output"

"""The value-changing steps of `--allow-lossy`, for an op that has no exact legal form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from egraph.ir import NUMERIC, DType, Node, Program, Role, Signature
from egraph.ir.edit import between_casts, in_dtype, new_cast, retyped
from egraph.numerics.values import ValueSet
from egraph.targets import Target
from egraph.targets.support import Support, cast_signature

#: What may stand in for a dtype, the least harmful first. A float never becomes an integer.
_STAND_INS = {
    DType.F64: (DType.F32, DType.F16, DType.BF16),
    DType.F32: (DType.F64, DType.F16, DType.BF16),
    DType.F16: (DType.F64, DType.BF16),
    DType.BF16: (DType.F64, DType.F16),
    DType.U64: (DType.I64, DType.U32, DType.I32),
    DType.I64: (DType.I48, DType.I32, DType.F64, DType.F32),
    DType.I48: (DType.I32,),
    DType.U32: (DType.I64, DType.I32),
    DType.I32: (DType.F32, DType.I16),
    **dict.fromkeys((DType.I16, DType.U16, DType.I8, DType.U8), (DType.I32,)),
}


@dataclass(frozen=True, slots=True)
class LossyStep:
    """One op that runs in a way that can change its result."""

    node: str
    op: str
    change: str


def lossy_form(
    program: Program, node: Node, support: Support, target: Target
) -> tuple[list[Node], LossyStep] | None:
    """The least harmful nodes that `target` runs in the node's place, if there are any."""
    if node.op.kind.role is Role.OPAQUE:
        return None
    name = node.name or node.result.name
    if node.op.kind.role is Role.CAST:
        operand, result = node.reads()[0], node.result
        for middle in _middles(operand.dtype, result.dtype):
            steps = cast_signature(operand.dtype, middle), cast_signature(middle, result.dtype)
            if all(support.may_replace(target, node, step) for step in steps):
                between = in_dtype(operand, middle)
                last = replace(node, operands=[between, *node.operands[1:]])
                change = f"{operand.dtype} to {result.dtype} by way of {middle}"
                nodes = [new_cast(program, operand, between, node), last]
                return nodes, LossyStep(name, node.op.name, change)
    else:
        for swaps in _swaps(node):
            signature = substituted(node, swaps)
            if signature[:2] != node.signature[:2] and support.may_replace(target, node, signature):
                change = ", ".join(f"{old} as {new}" for old, new in swaps.items())
                nodes, _ = between_casts(program, node, signature)
                return nodes, LossyStep(name, node.op.name, change)
    return None


def _middles(source: DType, target: DType) -> list[DType]:
    """The dtypes that hold all of one end, the widest first."""
    ends = ValueSet.of(source), ValueSet.of(target)
    held = [dtype for dtype in NUMERIC if any(end.fits(dtype) for end in ends)]
    if source.is_float and not target.is_integer:
        held = [dtype for dtype in held if dtype.is_float]
    return sorted(held, key=lambda dtype: -ValueSet.of(dtype).digits)


def substituted(node: Node, swaps: Mapping[DType, DType]) -> Signature:
    """The node's signature with some dtypes in the place of others."""
    return retyped(node.op, node.signature, lambda _, dtype: swaps.get(dtype, dtype))


def _swaps(node: Node) -> Iterator[dict[DType, DType]]:
    """Each way to put stand-ins for the node's dtypes, the least harmful first."""
    dtypes = dict.fromkeys(value.dtype for value in (*node.operands, *node.results) if value)
    ladders = [list(enumerate((dtype, *_STAND_INS.get(dtype, ())))) for dtype in dtypes]
    for rungs in sorted(product(*ladders), key=lambda rungs: sum(harm for harm, _ in rungs))[1:]:
        yield {old: new for old, (harm, new) in zip(dtypes, rungs, strict=True) if harm}

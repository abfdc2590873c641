"""ONNX's schemas as `Op`s."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from onnx import defs

from egraph.formats.onnx.protos import dtype_of_schema_name
from egraph.formats.onnx.runtime_table import contrib_schema
from egraph.formats.onnx.table import ROWS, Row
from egraph.ir import KINDS, DType, Op, Role, Signature
from egraph.ir.catalogue import QDQ_KINDS

# Before opset 7, broadcasting and casts were written in other ways.
_OPSETS = range(7, defs.onnx_opset_version() + 1)
PLAIN_FLOATS = (DType.F16, DType.BF16, DType.F32, DType.F64)
_OPAQUE = Row("opaque")

FUNCTION_CALL = "function"


@dataclass(frozen=True, eq=False, slots=True)
class Definition:
    """An op at one opset, before a node's attributes and dtypes have settled its kind."""

    opaque: Op
    row: Row
    has_schema: bool = True
    #: The positions of the operands that cannot be left out.
    required: Sequence[int] = ()
    most_operands: int = sys.maxsize
    #: The dtype of each operand and result that the schema fixes without a variable.
    fixed_operands: Sequence[DType | None] = ()
    fixed_results: Sequence[DType | None] = ()
    #: The default of each integer attribute, or 0.
    defaults: Mapping[str, int] = field(default_factory=dict)


@cache
def define(domain: str, op_type: str, version: int) -> Definition:
    name = f"{domain}.{op_type}" if domain else op_type
    op = Op("onnx", name, KINDS["opaque"], version)
    row = ROWS.get(name, _OPAQUE) if domain or version in _OPSETS else _OPAQUE
    if defs.has(op_type, version, domain):
        return _define_standard(op, row, defs.get_schema(op_type, version, domain))
    if contrib := contrib_schema(domain, op_type, version):
        op = replace(
            op,
            operand_variables=contrib.operand_variables or ("",),
            result_variables=contrib.result_variables or ("",),
            allowed=contrib.allowed,
        )
        return Definition(op, row, required=() if row is _OPAQUE else (0,))
    return Definition(op, _OPAQUE, has_schema=False)


def _define_standard(op: Op, row: Row, schema: defs.OpSchema) -> Definition:
    allowed = {
        constraint.type_param_str: frozenset(
            map(dtype_of_schema_name, constraint.allowed_type_strs)
        )
        for constraint in schema.type_constraints
    }
    operands, results = (
        tuple(p.type_str if p.type_str in allowed and p.is_homogeneous else "" for p in side)
        for side in (schema.inputs, schema.outputs)
    )
    fixed_operands, fixed_results = (
        [None if p.type_str in allowed else dtype_of_schema_name(p.type_str) for p in side]
        for side in (schema.inputs, schema.outputs)
    )
    optional = defs.OpSchema.FormalParameterOption.Optional
    return Definition(
        replace(op, operand_variables=operands or ("",), result_variables=results, allowed=allowed),
        row,
        required=[
            position
            for position, operand in enumerate(schema.inputs)
            if operand.option != optional and position < schema.min_input
        ],
        most_operands=schema.max_input,
        fixed_operands=fixed_operands,
        fixed_results=fixed_results,
        defaults={name: entry.default_value.i for name, entry in schema.attributes.items()},
    )


@cache
def call_op(domain: str, name: str) -> Op:
    return Op(FUNCTION_CALL, f"{domain}.{name}" if domain else name, KINDS["opaque"])


@cache
def op_of_kind(
    definition: Definition, kind: str, pinned: frozenset[tuple[str, DType]] = frozenset()
) -> Op:
    op = definition.opaque
    if kind == "opaque":
        return op
    allowed = {**op.allowed, **{variable: frozenset([dtype]) for variable, dtype in pinned}}
    return replace(op, kind=KINDS[kind], allowed=allowed)


@cache
def in_form(op: Op, form: str) -> Op:
    return replace(op, form=form)


@cache
def op_for_use(definition: Definition, kind: str, signature: Signature) -> Op:
    """The op of this kind, or of a more cautious one if these dtypes do not bear it out."""
    op = definition.opaque
    dtypes = [dtype for dtype in (*signature.operands, *signature.results) if dtype]
    pairs = bindings(op, signature)
    is_consistent = len(pairs) == len(dict(pairs))
    if DType.OPAQUE in dtypes or not is_consistent or not any(signature.results):
        return op
    role = KINDS[kind].role
    if role not in (Role.LAYOUT, Role.SHAPE, Role.RANDOM, Role.OPAQUE, Role.FIXED) and not all(
        dtype.is_numeric for dtype in dtypes
    ):
        return op_of_kind(definition, "fixed_kernel")
    if op.name in ("Pad", "CenterCropPad"):
        # Their schemas let axes and sizes be i32, but the checker and the runtime need i64.
        return op_of_kind(
            definition, kind, frozenset([("Tind", dict(pairs).get("Tind", DType.I64))])
        )
    # The other operands of these are codes, packed bits and masks, whose width is their meaning.
    is_fused = role is Role.ARITHMETIC and op.name.startswith("com.")
    pinned = frozenset(pair for pair in pairs if pair[1] not in PLAIN_FLOATS)
    if kind == "quantize":
        pinned = frozenset(pair for pair in pinned if pair[0] != op.operand_variable(0))
    if pinned and (is_fused or kind in QDQ_KINDS):
        return op_of_kind(definition, kind, pinned)
    return op_of_kind(definition, kind)


def bindings(op: Op, signature: Signature) -> set[tuple[str, DType]]:
    """Each type variable with each known dtype that it has in `signature`."""
    return {
        (variable(position), dtype)
        for variable, dtypes in (
            (op.operand_variable, signature.operands),
            (op.result_variable, signature.results),
        )
        for position, dtype in enumerate(dtypes)
        if dtype and dtype is not DType.OPAQUE and variable(position)
    }

"""ONNX's schemas as `Op`s."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from onnx import defs

from egraph.formats.onnx.protos import dtype_of_schema_name
from egraph.formats.onnx.runtime_table import contrib_schema
from egraph.formats.onnx.table import ROWS, Row
from egraph.ir import KINDS, DType, Op, Role, Signature, Value
from egraph.ir.catalogue import QDQ_KINDS

# Before opset 7, broadcasting and casts were written in other ways.
_OPSETS = range(7, defs.onnx_opset_version() + 1)
PLAIN_FLOATS = (DType.F16, DType.BF16, DType.F32, DType.F64)
_OPAQUE = Row("opaque")
_ANY_USE = Signature((), (DType.F32,))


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

    def fault_in(self, operands: Sequence[Value | None]) -> str | None:
        for position in self.required:
            if position >= len(operands) or not operands[position]:
                return f"lacks operand {position}"
        return "has too many operands" if len(operands) > self.most_operands else None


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
        each.type_param_str: frozenset(map(dtype_of_schema_name, each.allowed_type_strs))
        for each in schema.type_constraints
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
    leading = enumerate(schema.inputs[: schema.min_input])
    return Definition(
        replace(op, operand_variables=operands or ("",), result_variables=results, allowed=allowed),
        row,
        required=[at for at, operand in leading if operand.option != optional],
        most_operands=schema.max_input,
        fixed_operands=fixed_operands,
        fixed_results=fixed_results,
        defaults={name: entry.default_value.i for name, entry in schema.attributes.items()},
    )


@cache
def call_op(domain: str, name: str) -> Op:
    return Op("function", f"{domain}.{name}" if domain else name, KINDS["opaque"])


@cache
def op_for_use(
    definition: Definition, kind: str, signature: Signature = _ANY_USE, form: str = ""
) -> Op:
    """The op of this kind, or of a more cautious one if these dtypes do not bear it out."""
    op, role = definition.opaque, KINDS[kind].role
    slots = [
        *((op.operand_variable(at), dtype) for at, dtype in enumerate(signature.operands) if dtype),
        *((op.result_variable(at), dtype) for at, dtype in enumerate(signature.results) if dtype),
    ]
    bound = {variable: dtype for variable, dtype in slots if variable}
    is_untyped = any(d is DType.OPAQUE or d is not bound.get(name, d) for name, d in slots)
    if role is Role.OPAQUE or is_untyped or not any(signature.results):
        return op
    pinned: dict[str, DType] = {}
    needs_numbers = role not in (Role.LAYOUT, Role.SHAPE, Role.RANDOM, Role.FIXED)
    if needs_numbers and not all(dtype.is_numeric for _, dtype in slots):
        kind = "fixed_kernel"
    elif op.name in ("Pad", "CenterCropPad"):
        # Their schemas let axes and sizes be i32, but the checker and the runtime need i64.
        pinned = {"Tind": bound.get("Tind", DType.I64)}
    elif kind in QDQ_KINDS or (role is Role.ARITHMETIC and op.name.startswith("com.")):
        # Their other operands are codes, packed bits and masks, whose width is their meaning.
        free = op.operand_variable(0) if kind == "quantize" else ""
        pinned = {name: d for name, d in bound.items() if d not in PLAIN_FLOATS and name != free}
    return _op_of_kind(op, kind, frozenset(pinned.items()), form)


@cache
def _op_of_kind(op: Op, kind: str, pinned: frozenset[tuple[str, DType]], form: str) -> Op:
    """Cached, as ops compare by identity."""
    allowed = {**op.allowed, **{variable: frozenset([dtype]) for variable, dtype in pinned}}
    return replace(op, kind=KINDS[kind], allowed=allowed, form=form)

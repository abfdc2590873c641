"""The other dtypes that an op can run in, with the proof that its result stays the same."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from egraph.ir import DType, Node, Op, Role, Signature, Trait, Value
from egraph.ir.edit import retyped
from egraph.numerics.analysis import infer_as
from egraph.numerics.float_formats import Special
from egraph.numerics.values import MEMO_SIZE, ValueSet

HALF_FLOATS = (DType.F16, DType.BF16)

#: Kinds whose integer operands are plain numbers. Elsewhere they may be packed, or set a range.
_NUMBERS_ONLY = {"pow", "cumsum", "scatter_add", "mul"}
#: Kinds in which an fp8 tensor is a code under a scale, and no narrow float.
_SCALED = {"quantize", "dequantize", "fused_contraction", "float_kernel"}
#: Kinds that a float computes exactly on integers, if it holds the operands and the result.
_EXACT_IN_FLOAT = {"add", "sub", "mul", "neg", "abs", "reduce_sum", "cumsum"}
#: Nonstandard ops that still only add and multiply.
_SUMS_OF_PRODUCTS = {"Einsum", "CumSum", "CumProd", "ReduceSumSquare"}
_WRAPPING_SELECTIONS = {"neg", "abs"}
_LOGICAL_SHIFTS = {"shift_left", "shift_right"}


class Fidelity(Enum):
    """How a variant's results relate to those of the op that the model wrote."""

    #: They are the same numbers.
    SAME = auto()
    #: They round or wrap to the op's.
    WIDER = auto()
    #: The op's round or wrap to them.
    NARROWER = auto()


class Variant(NamedTuple):
    signature: Signature
    fidelity: Fidelity


_Option = tuple[DType, Fidelity]


def variants(
    node: Node, sets: Mapping[Value, ValueSet], dtypes: Sequence[DType], *, is_lacking: bool
) -> Iterator[Variant]:
    """Every other signature over `dtypes` that gives the node's results, between casts.

    `is_lacking` says that a target cannot run the node. Only then does it take the meaning "run
    wide and round once" where its bits are not fixed: a real kernel may round otherwise.
    """
    role, own = node.op.kind.role, node.signature
    if role in (Role.CAST, Role.RANDOM, Role.OPAQUE):
        return
    bases = [Variant(own, Fidelity.SAME)]
    if role is Role.ARITHMETIC and not half_quotient(node):
        bases += _float_variants(node, sets, dtypes, is_lacking)
    variables = _variables(node)
    options = [
        [None, *_options(node, name, values, sets, dtypes, is_lacking)]
        for name, values in variables.items()
    ]
    for base, choice in product(bases, product(*options)):
        chosen = {name: option for name, option in zip(variables, choice, strict=True) if option}
        fidelities = {base.fidelity, *(fidelity for _, fidelity in chosen.values())}
        signature = _assign(node, base.signature, {name: o[0] for name, o in chosen.items()})
        if signature[:2] != own[:2] and not {Fidelity.WIDER, Fidelity.NARROWER} <= fidelities:
            yield Variant(signature, max(fidelities, key=lambda fidelity: fidelity.value))


def half_floats(values: Iterable[Value | None]) -> list[Value]:
    return [value for value in values if value and value.dtype in HALF_FLOATS]


def half_quotient(node: Node) -> DType | None:
    """The half float that a quantize divides in, if any. In f32 it would give other codes."""
    # ONNX Runtime's own op of this name has no such rule, and divides in f32.
    if node.op.name != "QuantizeLinear" or node.op.kind.name != "quantize":
        return None
    dtype: DType = node.attributes.get("precision", node.reads()[1].dtype)
    return dtype if dtype in HALF_FLOATS else None


def widened(node: Node, wide: DType = DType.F32) -> Signature:
    """The node's signature with every float that it computes on at least as wide as `wide`."""
    data = node.op.data_variable
    is_scaled = node.op.kind.name in _SCALED

    def is_narrow(name: str, dtype: DType) -> bool:
        if not dtype.is_float or dtype.bits >= wide.bits:
            return False
        return dtype.bits >= 16 or (name == data and not is_scaled)

    narrow = [
        name
        for name, values in _variables(node).items()
        if any(is_narrow(name, value.dtype) for value in values)
        and all(value.dtype.bits <= wide.bits for value in values)
    ]
    return _assign(node, node.signature, dict.fromkeys(narrow, wide))


def _variables(node: Node) -> dict[str, list[Value]]:
    """The operands and results of each type variable that is free to change."""
    op = node.op
    variables: dict[str, list[Value]] = {}
    for variable, values in (
        (op.operand_variable, node.operands),
        (op.result_variable, node.results),
    ):
        for position, value in enumerate(values):
            if value and (name := variable(position)):
                variables.setdefault(name, []).append(value)
    return {
        name: values
        for name, values in variables.items()
        if all(value.dtype.is_numeric for value in values)
    }


def _assign(node: Node, signature: Signature, dtypes: Mapping[str, DType]) -> Signature:
    return _assigned(node.op, signature, *dtypes.items())


@lru_cache(MEMO_SIZE)
def _assigned(op: Op, signature: Signature, *choices: tuple[str, DType]) -> Signature:
    dtypes = dict(choices)
    return retyped(op, signature, lambda variable, dtype: dtypes.get(variable, dtype))


def _float_variants(
    node: Node, sets: Mapping[Value, ValueSet], dtypes: Sequence[DType], is_lacking: bool
) -> Iterator[Variant]:
    op, result = node.op, node.result
    # With twice the digits and two more, rounding twice equals rounding once.
    rounds_correctly = (
        Trait.CORRECTLY_ROUNDED in op.kind.traits
        and len(node.reads()) <= 2
        and "nonstandard" not in node.attributes
    )
    if is_lacking or rounds_correctly:
        # Any other narrow op means its f32 form, which f64 would not match to the bit.
        for wide in (DType.F32, DType.F64) if rounds_correctly else (DType.F32,):
            if wide in dtypes and (signature := widened(node, wide))[:2] != node.signature[:2]:
                is_exact = rounds_correctly and _needs_no_rounding(node, signature, sets)
                yield Variant(signature, Fidelity.SAME if is_exact else Fidelity.WIDER)
    if op.kind.name == "matmul" and op.data_variable and not node.data_positions():
        yield from _mixed_products(node, sets, dtypes, is_lacking)
    if rounds_correctly and result.dtype in (DType.F32, DType.F64):
        floats = {
            name: values for name, values in _variables(node).items() if values[0].dtype.is_float
        }
        operands = [value for value in node.operands if value and value.dtype.is_float]
        for narrow in _fitting_dtypes(operands, sets, dtypes):
            if narrow.is_float and 16 <= narrow.bits < result.dtype.bits and op.data_variable:
                signature = _assign(node, node.signature, dict.fromkeys(floats, narrow))
                yield Variant(signature, Fidelity.NARROWER)


def _mixed_products(
    node: Node, sets: Mapping[Value, ValueSet], dtypes: Sequence[DType], is_lacking: bool
) -> Iterator[Variant]:
    """A product of half floats is exact in f32, so half operands with an f32 result sum alike."""
    op, own = node.op, node.signature
    if node.result.dtype in HALF_FLOATS and is_lacking:
        yield Variant(_assign(node, own, {op.data_variable: DType.F32}), Fidelity.WIDER)
    elif {*own.operands, *own.results} - {None} == {DType.F32}:
        variables = {op.operand_variable(position) for position in range(len(own.operands))}
        for half in _fitting_dtypes(node.reads(), sets, dtypes):
            if half in HALF_FLOATS:
                yield Variant(_assign(node, own, dict.fromkeys(variables, half)), Fidelity.SAME)


def _needs_no_rounding(node: Node, wide: Signature, sets: Mapping[Value, ValueSet]) -> bool:
    """Whether the op's own dtype holds whatever the wide op gives, as when it multiplies a mask."""
    values = infer_as(node, wide, sets)
    return values is not None and values.fits(node.result.dtype)


def _options(
    node: Node,
    name: str,
    values: Sequence[Value],
    sets: Mapping[Value, ValueSet],
    dtypes: Sequence[DType],
    is_lacking: bool,
) -> Iterable[_Option]:
    """The dtypes that one type variable can take, the floats of an arithmetic op aside."""
    kind, own = node.op.kind, values[0].dtype
    fitting = _fitting_dtypes(values, sets, dtypes)
    if len(node.results) > 1 and not any(value in node.operands for value in values):
        return ()
    if name != node.op.data_variable and kind.name != "eye":
        is_number = kind.role not in (Role.ARITHMETIC, Role.FIXED) or kind.name in _NUMBERS_ONLY
        # A constant index costs nothing to read, and runtimes look for it as exporters write it.
        is_free = is_lacking or not all(value.load for value in values)
        if own.is_float and kind.role is Role.LAYOUT and is_lacking:
            return [(dtype, Fidelity.SAME) for dtype in _wider(own, dtypes)]
        is_index = own.is_integer and is_number and is_free
        return [(dtype, Fidelity.SAME) for dtype in fitting if is_index and dtype.is_integer]
    # `eye` reads only its operand's shape.
    if kind.role in (Role.LAYOUT, Role.SHAPE) or kind.name == "eye":
        if is_lacking and own.is_integer and not fitting and "fill" not in node.attributes:
            # With the other sign an integer keeps its bits, and these only move them.
            twins = (d for d in dtypes if d.is_integer and d.bits == own.bits and d is not own)
            return [(dtype, Fidelity.WIDER) for dtype in twins if kind.role is Role.LAYOUT]
        return [(dtype, Fidelity.SAME) for dtype in fitting]
    if kind.role is Role.FIXED:
        # A shift by the width or more has no defined result, so a wider one loses nothing.
        is_shift = kind.name in _LOGICAL_SHIFTS and own.is_integer
        wider = _wider(own, dtypes) if is_shift and is_lacking else ()
        return [(dtype, Fidelity.WIDER) for dtype in wider if not dtype.is_signed]
    if kind.role is Role.ARITHMETIC or (own.is_integer and kind.name in _WRAPPING_SELECTIONS):
        is_plain = "nonstandard" not in node.attributes or node.op.name in _SUMS_OF_PRODUCTS
        if not (own.is_integer and is_plain):
            return ()
        return _integer_options(node, values, sets, dtypes, is_lacking)
    if _may_clamp_an_infinity(node, sets):
        return [(dtype, Fidelity.WIDER) for dtype in _wider(own, dtypes) if is_lacking]
    return _selection_options(node, own, fitting, dtypes, is_lacking)


def _may_clamp_an_infinity(node: Node, sets: Mapping[Value, ValueSet]) -> bool:
    """In ONNX a bound that is left out is the largest finite value, of whatever the dtype is."""
    operands = node.reads()
    is_open = node.op.name == "Clip" and len(operands) < 3 and "low" not in node.attributes
    return is_open and bool(sets[operands[0]].specials & Special.INFINITIES)


def _selection_options(
    node: Node, own: DType, fitting: Sequence[DType], dtypes: Sequence[DType], is_lacking: bool
) -> Iterable[_Option]:
    bounds = [node.attributes.get(name) for name in ("low", "high")]
    if bounds != [None, None]:
        # A bound is written in the op's dtype, which may be what rounds it.
        written = ValueSet.of_numbers(bound for bound in bounds if bound is not None)
        if not written.fits(own):
            return [(dtype, Fidelity.WIDER) for dtype in _wider(own, dtypes)]
        fitting = [dtype for dtype in fitting if written.fits(dtype)]
    if node.op.kind.name.startswith("reduce_"):
        # Over no elements the result is a limit of the dtype, and no other dtype has that one.
        operand = node.reads()[0]
        is_empty, may_be_empty = 0 in (operand.shape or ()), operand.static_shape is None
        if is_empty or (may_be_empty and not is_lacking):
            fitting = [dtype for dtype in _wider(own, dtypes) if dtype.is_float]
    return [(dtype, Fidelity.SAME) for dtype in fitting if dtype is not DType.BOOL]


def _integer_options(
    node: Node,
    values: Sequence[Value],
    sets: Mapping[Value, ValueSet],
    dtypes: Sequence[DType],
    is_lacking: bool,
) -> Iterator[_Option]:
    kind, result = node.op.kind, node.result
    own = result.dtype
    is_modular = Trait.MODULAR in kind.traits or kind.name == "neg"
    if not (is_modular or Trait.INTEGRAL in kind.traits or kind.name == "abs"):
        return
    is_modular = is_modular and node.op.wraps
    never_wraps = sets[result] != ValueSet.of(own)
    fitting = _fitting_dtypes(values, sets, dtypes)
    for dtype in dtypes:
        if dtype.is_integer and dtype is not own:
            if dtype in fitting:
                yield dtype, Fidelity.SAME if never_wraps else Fidelity.WIDER
            elif is_modular and dtype.bits >= own.bits:
                yield dtype, Fidelity.WIDER
            elif is_modular and dtype.bits < own.bits and node.data_positions():
                yield dtype, Fidelity.NARROWER
        elif dtype.is_float and is_lacking and never_wraps and kind.name in _EXACT_IN_FLOAT:
            # A partial sum lies between zero and the total only if no term is negative.
            sums_safely = Trait.ACCUMULATES not in kind.traits or (
                sets[values[0]].low >= 0 and ValueSet.on_grid(0, sets[result].high).fits(dtype)
            )
            if dtype in fitting and sums_safely:
                yield dtype, Fidelity.WIDER  # A float can give -0.


def _fitting_dtypes(
    values: Iterable[Value], sets: Mapping[Value, ValueSet], dtypes: Sequence[DType]
) -> list[DType]:
    """Those of `dtypes` that hold all the values, but for one that they all have already."""
    values = list(values)
    common = set(dtypes).intersection(*[sets[value].fitting_dtypes for value in values])
    owned = {value.dtype for value in values}
    return [dtype for dtype in dtypes if dtype in common and not owned <= {dtype}]


def _wider(own: DType, dtypes: Sequence[DType]) -> list[DType]:
    """Other integers that hold all of an integer dtype, or floats that hold all of a float."""
    whole = ValueSet.of(own)
    return [d for d in dtypes if d is not own and d.is_float == own.is_float and whole.fits(d)]

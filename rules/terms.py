"""Tensors as terms. The dtype and shape of each follow from those of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from egraph.errors import InputError, did_you_mean
from egraph.ir import KINDS, CastMode, DType, Shape, Value
from egraph.ir.geometry import Permutation, is_reshape_target, permute
from egraph.ir.inference import TermTypeError, infer_dtype, infer_shape
from egraph.numerics.casts import numpy_dtype
from egraph.numerics.values import ValueSet

from .expressions import Expr, Variable, call, variables_in

if TYPE_CHECKING:
    from .ops import Op


class NotApplicableError(Exception):
    """A rule has matched, but its right side cannot be made there. May say why."""


class Conversion(NamedTuple):
    """What a cast does. Only a cast to an fp8 type can saturate."""

    dtype: DType
    saturates: bool = False

    def mode(self, plain: CastMode) -> CastMode:
        return replace(plain, saturates_fp8=True) if self.saturates else plain

    def __str__(self) -> str:
        return f"{self.dtype}{' saturating' * self.saturates}"


class Elements(NamedTuple):
    """A tensor's dtype, and the values that it can hold if those are numbers."""

    dtype: DType
    values: ValueSet | None

    @staticmethod
    def of(dtype: DType) -> Elements:
        return Elements(dtype, ValueSet.of(dtype) if dtype.is_numeric else None)


class Tensor(Expr):
    """`function` is one of the constructors below. Its first argument says which cast, transpose
    or op it is, and the rest are its operands."""

    __slots__ = ()

    @property
    def dtype(self) -> DType:
        if self.function is matched:
            dtype = call(dtype_of, self.elements)
        elif self.function in (casted, stored, unrounded):
            dtype = call(dtype_of, self.arguments[0])
        elif self.function in (applied, made, literal):
            dtype = call(_result, self, "dtype")
        else:
            dtype = self.arguments[1].dtype
        return cast(DType, dtype)

    @property
    def shape(self) -> Shape | None:
        head, operand = self.arguments[0], self.arguments[-1]
        if self.function is matched:
            shape = self.arguments[2]
        elif self.function is reshaped:
            shape = head
        elif self.function is transposed:
            shape = call(_permuted_shape, operand.shape, head)
        elif self.function is stored:
            shape = head.shape
        elif self.function in (applied, made, literal):
            shape = call(_result, self, "shape")
        else:
            shape = operand.shape
        return cast("Shape | None", shape)

    @property
    def elements(self) -> Elements:
        """Of a variable: its dtype and the values that it can hold."""
        elements: Elements = self.arguments[1]
        return elements

    @property
    def source(self) -> Any:
        """Of a matched op: its `Op`. Of a matched constant: its `Value`."""
        return self.arguments[3]

    def cast(self, to: Conversion | DType | str) -> Tensor:
        is_conversion = isinstance(to, Variable) and to.sort is Conversion
        return casted(to if is_conversion else call(conversion_to, to), self)

    def transpose(self, *axes: Any) -> Tensor:
        """By a permutation, or by its axes one by one."""
        return transposed(axes if isinstance(axes[0], int) else axes[0], self)

    def reshape(self, *sizes: Any) -> Tensor:
        """To a shape, or to its sizes one by one. At most one may be open, as -1 is."""
        if not isinstance(sizes[0], int):
            return reshaped(sizes[0], self)
        return reshaped(call(settled_shape, sizes, self.shape), self)

    def within(self, values: ValueSet) -> Tensor:
        """The same tensor, with a claim about the values that it can hold."""
        return bounded(values, self)

    def __add__(self, other: Tensor | float) -> Tensor:
        return op("add", self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return op("sub", self, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return op("mul", self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return op("div", self, other)

    def __neg__(self) -> Tensor:
        return op("neg", self)

    def __bool__(self) -> bool:
        return True

    def rebuilt(self, *arguments: Any) -> Any:
        return self.function(*arguments)


@dataclass(frozen=True)
class NewOp:
    """An op that a rule names: by its kind, or by the name that it was declared with."""

    name: str
    attributes: tuple[tuple[str, Any], ...]
    #: Of a declared op: what it gives, as a term.
    meaning: Callable[..., Tensor] | None = None


def op(kind: str, *operands: Tensor | Sequence[Tensor] | float, **attributes: Any) -> Tensor:
    """An op of the catalogue. A number is a constant with the dtype and rank of the last tensor."""
    if kind not in KINDS:
        raise InputError(f"unknown kind of op {kind!r}.{did_you_mean(kind, KINDS)}")
    if kind in ("cast", "transpose", "reshape"):
        raise InputError(f"write a {kind} as x.{kind}(...), and not with `op`.")
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    terms = [constant(x, tensors[-1]) if isinstance(x, int | float) else x for x in operands]
    return made(call(named_op, kind, tuple(attributes), *attributes.values()), *terms)


def declare(name: str, meaning: Callable[..., Tensor], **settings: Any) -> Callable[..., Tensor]:
    """A kernel of your own, named `domain.Name`, which gives the bits that `meaning` does."""
    return lambda *operands: made(NewOp(name, tuple(settings.items()), meaning), *operands)


def constant(numbers: Any, like: Tensor, dtype: DType | None = None) -> Tensor:
    """With the rank of `like`, as TOSA broadcasts only between equal ranks, and its dtype."""
    return literal(numbers, like.dtype if dtype is None else dtype, like.shape)


def matched(name: str, elements: Any, shape: Any, source: Any = None) -> Tensor:
    """A tensor that a pattern has bound. `source` is its op or its constant, if that is bound."""
    return Tensor(matched, name, elements, shape, source)


def stored(value: Value) -> Tensor:
    return Tensor(stored, value)


def literal(numbers: Any, dtype: Any, shape: Any) -> Tensor:
    if variables_in(numbers, dtype, shape):
        return Tensor(literal, numbers, dtype, shape)
    if shape is None:
        raise NotApplicableError("a constant needs a neighbour of known rank")
    wanted = np.array(numbers, ndmin=len(shape))
    with np.errstate(all="ignore"):
        array = wanted.astype(numpy_dtype(dtype))
    if not dtype.is_float and not np.array_equal(array, wanted):
        raise NotApplicableError(f"{dtype} does not hold {numbers}")
    return stored(Value("constant", dtype, array.shape, lambda: array))


def casted(conversion: Any, x: Tensor) -> Tensor:
    return Tensor(casted, _given(conversion), x)


def transposed(axes: Any, x: Tensor) -> Tensor:
    if isinstance(_given(axes), Expr):
        return Tensor(transposed, axes, x)
    if sorted(axes) != list(range(len(axes))):
        raise TermTypeError(f"{list(axes)} is not a permutation")
    return x if sorted(axes) == list(axes) else Tensor(transposed, tuple(axes), x)


def reshaped(shape: Any, x: Tensor) -> Tensor:
    if not isinstance(shape, Expr) and not is_reshape_target(shape):
        raise NotApplicableError
    return Tensor(reshaped, shape, x)


def bounded(values: ValueSet, x: Tensor) -> Tensor:
    return Tensor(bounded, values, x)


class Rounding(NamedTuple):
    """A conversion from a dtype."""

    dtype: DType
    conversion: Conversion


def unrounded(rounding: Rounding, x: Tensor) -> Tensor:
    """The tensor that gives `x` by this rounding. The rule applies only if there is one."""
    return Tensor(unrounded, rounding, x)


def applied(f: Any, *operands: Any) -> Tensor:
    """A matched op on these operands, in whatever dtypes and shapes they have."""
    operands = _flat(operands)
    if not variables_in(f, *operands):
        f = _given(f).on([x.dtype for x in operands], [x.shape for x in operands])
    return Tensor(applied, f, *operands)


def exactly(f: Op, *operands: Any) -> Tensor:
    """An op whose types have been worked out for these operands."""
    return Tensor(applied, f, *_flat(operands))


def made(new: Any, *operands: Any) -> Tensor:
    return Tensor(made, _given(new), *_flat(operands))


def named_op(kind: str, names: Sequence[str], *values: Any) -> NewOp:
    tuples = (tuple(value) if isinstance(value, list) else value for value in values)
    return NewOp(kind, tuple(zip(names, tuples, strict=True)))


def conversion_to(to: Conversion | DType | str | None) -> Conversion | None:
    if isinstance(to, DType | str):
        return Conversion(to if isinstance(to, DType) else DType.parse(to))
    return to


def settled_shape(sizes: tuple[int, ...], source: Shape | None) -> Shape:
    known = [size for size in source or () if isinstance(size, int)]
    if source is None or len(known) < len(source):
        return tuple(None if size < 0 else size for size in sizes)
    rest = prod(known) // max(abs(prod(sizes)), 1)
    shape = tuple(rest if size < 0 else size for size in sizes)
    if prod(shape) != prod(known):
        raise TermTypeError(f"{list(source)} cannot be reshaped to {list(sizes)}")
    return shape


def dtype_of(typed: Any) -> Any:
    return typed.dtype


def _given(value: Any) -> Any:
    if value is None:
        raise NotApplicableError
    return value


def _flat(operands: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(x for each in operands for x in ([each] if isinstance(each, Expr) else each))


def _permuted_shape(shape: Shape | None, axes: Permutation) -> Shape:
    if shape is not None and len(shape) != len(axes):
        raise TermTypeError(f"{list(shape)} cannot be transposed by {list(axes)}")
    return permute(shape or (None,) * len(axes), axes)


def _result(term: Tensor, wanted: str) -> Any:
    head, *operands = term.arguments
    if term.function is applied:
        return getattr(head.result, wanted)
    if term.function is not made:
        return getattr(term, wanted)
    if head.meaning:
        return getattr(head.meaning(*operands), wanted)
    if wanted == "dtype":
        return infer_dtype(head.name, [x.dtype for x in operands])
    return infer_shape(head.name, dict(head.attributes), [x.shape for x in operands])

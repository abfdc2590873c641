"""The kinds of op that castopt understands, whatever a format calls them.

Each format maps its op names onto these rows. A kind fixes the meaning of its leading operands and
of the attributes below, which readers fill in when they are static and writers emit back. Axes
are never negative, and sequences are tuples.

    cast                 mode: CastMode
    transpose            perm: result axis i is operand axis perm[i]
    reshape              shape: sizes, of which one may be -1
    concat, split        axis
    slice                axes; starts, ends, steps: as in a Python slice, one for each of `axes`
    pad                  pads: a (before, after) pair for every axis; mode, unless it is constant;
                         fill, unless it is a data operand or zero
    reverse              axes
    tile                 repeats: one for every axis
    gather               axis (as numpy.take)
    reduce_*             axes, keepdims
    argmax, argmin       axis, keepdims
    softmax, log_softmax, cumsum
                         axis
    clamp                low, high, unless they are operands 1 and 2
    fill                 fill
    shape                axes, if it gives only some of the sizes
    gemm                 transpose_a, transpose_b
    conv, pools          stride, dilation, pad: as in TOSA, whose reader alone fills them in
    quantize, dequantize axis, if the scale is per channel; blocks: (axis, size), if per block;
                         precision: the DType of the quotient, unless it is the scale's;
                         operands are x, scale, zero point
    any kind             accumulator: DType

A node whose op departs from the plain meaning of its kind (a NaN-ignoring maximum, a multiply with
a shift, an add with a factor, a non-zero zero point) has `nonstandard: True`. Its dtypes are chosen
like any other's, but only its format can evaluate it, and nothing is inferred about its values
unless they are sizes or indices.
"""

from dataclasses import dataclass
from enum import Enum, Flag, auto


class Role(Enum):
    """Which dtypes an op can run in without a change to its result."""

    CAST = auto()
    #: Copies elements of its data operands without looking at them. Commutes with every cast.
    LAYOUT = auto()
    #: Gives an exact result in any dtype that holds its operands and that result.
    SELECTION = auto()
    #: As a selection, but the result (a truth value or an index) has a dtype of its own.
    COMPARISON = auto()
    #: Rounds or wraps its result. Can run wider, and be rounded or wrapped after.
    ARITHMETIC = auto()
    #: Reads its operand's shape and none of its elements.
    SHAPE = auto()
    #: Has no effects, and runs only in the dtypes that it was written in.
    FIXED = auto()
    #: Draws random numbers. Can run wider, but is never merged, repeated or moved.
    RANDOM = auto()
    #: Not understood, or has effects. Stays as it is, in its order among its like.
    OPAQUE = auto()

    __hash__ = object.__hash__


class Trait(Flag):
    NONE = 0
    #: Each result element depends on the same element of each operand, after broadcasting.
    ELEMENTWISE = auto()
    #: IEEE 754 fixes every bit of a float result.
    CORRECTLY_ROUNDED = auto()
    #: On integers, the result's low bits depend only on the operands' low bits.
    MODULAR = auto()
    #: On integers, the result is a function of the operands' values and not of their width.
    INTEGRAL = auto()
    #: Adds or multiplies many floats, in an order that the layout can change.
    ACCUMULATES = auto()
    #: Does far more work than it moves bytes, so a wider dtype costs more than its traffic.
    CONTRACTION = auto()
    #: Shares its operand's memory, and moves no bytes.
    VIEW = auto()
    #: Reads only as many elements of its first operand as it writes.
    SPARSE_READ = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Kind:
    name: str
    role: Role
    traits: Trait = Trait.NONE

    def __repr__(self) -> str:
        return self.name


_EACH = Trait.ELEMENTWISE
_RING = Trait.MODULAR | Trait.INTEGRAL

_ROWS: list[tuple[Role, Trait, str]] = [
    (Role.CAST, _EACH, "cast"),
    (Role.LAYOUT, Trait.VIEW, "reshape"),
    (Role.LAYOUT, _EACH | Trait.VIEW, "identity"),
    (Role.LAYOUT, _EACH, "select"),
    (Role.LAYOUT, Trait.SPARSE_READ, "slice gather gather_elements gather_nd"),
    # `rearrange` is any other op whose results are all elements of its data operands.
    (Role.LAYOUT, Trait.NONE, "transpose concat split pad reverse tile expand scatter rearrange"),
    (Role.SELECTION, _EACH, "maximum minimum clamp relu abs neg sign floor ceil round"),
    (Role.SELECTION, Trait.NONE, "reduce_max reduce_min max_pool top_k triangle fill eye"),
    (Role.COMPARISON, _EACH, "equal not_equal less less_equal greater greater_equal"),
    (Role.COMPARISON, _EACH, "is_nan is_inf"),
    (Role.COMPARISON, Trait.NONE, "argmax argmin nonzero"),
    (Role.ARITHMETIC, _EACH | Trait.CORRECTLY_ROUNDED | _RING, "add sub mul"),
    # Integer `div` truncates. `mod` takes the divisor's sign, and `fmod` the dividend's.
    (Role.ARITHMETIC, _EACH | Trait.CORRECTLY_ROUNDED | Trait.INTEGRAL, "div"),
    (Role.ARITHMETIC, _EACH | Trait.CORRECTLY_ROUNDED, "sqrt reciprocal"),
    (Role.ARITHMETIC, _EACH | Trait.INTEGRAL, "mod fmod floor_div prelu"),
    (Role.ARITHMETIC, _EACH | _RING, "bitwise_and bitwise_or bitwise_xor bitwise_not"),
    (Role.ARITHMETIC, _EACH, "pow rsqrt exp log sin cos sinh cosh tanh erf sigmoid"),
    # `float_function` is any other elementwise function of floats.
    (Role.ARITHMETIC, _EACH, "leaky_relu gelu copysign float_function"),
    (Role.ARITHMETIC, Trait.ACCUMULATES | _RING, "reduce_sum reduce_prod cumsum scatter_add"),
    (Role.ARITHMETIC, Trait.ACCUMULATES, "reduce_mean softmax log_softmax avg_pool normalize"),
    (Role.ARITHMETIC, Trait.ACCUMULATES | Trait.CONTRACTION | _RING, "matmul"),
    # `fused_contraction` covers attention, recurrent cells and quantized matrix products.
    (Role.ARITHMETIC, Trait.ACCUMULATES | Trait.CONTRACTION, "gemm conv fused_contraction"),
    (Role.ARITHMETIC, Trait.INTEGRAL, "range"),
    # `float_kernel` is any other op that computes on floats as numbers.
    (Role.ARITHMETIC, Trait.NONE, "resize quantize dequantize float_kernel"),
    (Role.SHAPE, Trait.NONE, "shape size"),
    (Role.FIXED, _EACH, "logical_and logical_or logical_xor logical_not"),
    # `shift_right` fills with zeros, and `arithmetic_shift_right` with the sign.
    (Role.FIXED, _EACH, "shift_left shift_right arithmetic_shift_right fixed_function"),
    (Role.FIXED, Trait.NONE, "reduce_all reduce_any rescale fixed_kernel"),
    (Role.RANDOM, Trait.NONE, "random"),
    (Role.OPAQUE, Trait.NONE, "opaque"),
]

#: Uses that a target may tell apart from the rest of their kind.
FORMS = ("tanh_gelu",)
QDQ_KINDS = ("quantize", "dequantize")
#: The attributes that hold a number in the dtype of the op's data.
ELEMENT_ATTRIBUTES = ("low", "high", "fill")

KINDS = {name: Kind(name, role, traits) for role, traits, names in _ROWS for name in names.split()}

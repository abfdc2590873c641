"""The tables that the caller fills before saturation. Every column is a number."""

from egglog import Unit, function, i64Like

from rules.language import Operands, Tensor

# The model. Its values and operand lists are numbered, so that terms of any depth are flat rows.


@function(egg_fn="Value")
def model_value(value: i64Like) -> Tensor: ...


@function(egg_fn="List")
def model_operands(operands: i64Like) -> Operands:
    """List 0 is empty."""


@function(egg_fn="value_row")
def value_row(value: i64Like, dtype: i64Like, shape: i64Like, holders: i64Like) -> Unit: ...


@function(egg_fn="list_row")
def list_row(operands: i64Like, head: i64Like, tail: i64Like) -> Unit: ...


@function(egg_fn="joined_row")
def joined_row(operands: i64Like, left: i64Like, right: i64Like) -> Unit: ...


@function(egg_fn="leaf_row")
def leaf_row(value: i64Like) -> Unit: ...


@function(egg_fn="copy_row")
def copy_row(value: i64Like, operand: i64Like) -> Unit: ...


@function(egg_fn="cast_row")
def cast_row(value: i64Like, operand: i64Like, conversion: i64Like) -> Unit: ...


@function(egg_fn="transpose_row")
def transpose_row(value: i64Like, operand: i64Like, permutation: i64Like) -> Unit: ...


@function(egg_fn="reshape_row")
def reshape_row(value: i64Like, operand: i64Like, shape: i64Like) -> Unit: ...


@function(egg_fn="apply_row")
def apply_row(value: i64Like, op: i64Like, dtype: i64Like, operands: i64Like) -> Unit: ...


# Plans. A step says what happens to one operand, and names the plan for the rest.


@function(egg_fn="keep_step")
def keep_step(plan: i64Like, rest: i64Like) -> Unit: ...


@function(egg_fn="cast_step")
def cast_step(plan: i64Like, conversion: i64Like, rest: i64Like) -> Unit: ...


@function(egg_fn="transpose_step")
def transpose_step(plan: i64Like, permutation: i64Like, rest: i64Like) -> Unit: ...


@function(egg_fn="align_step")
def align_step(plan: i64Like, shape: i64Like, permutation: i64Like, rest: i64Like) -> Unit:
    """Reshape an operand that broadcasts to the rank of the others, then transpose it."""


@function(egg_fn="fork_step")
def fork_step(plan: i64Like, left: i64Like, right: i64Like) -> Unit:
    """A plan for each part of a long list."""


# Casts.


@function(egg_fn="dtype_holders")
def dtype_holders(conversion: i64Like, holders: i64Like) -> Unit:
    """The `holders` of a tensor about which nothing is known but the dtype that this gives."""


@function(egg_fn="direct_when")
def direct_when(source: i64Like, first: i64Like, second: i64Like, holders: i64Like) -> Unit:
    """Two conversions in a row equal the second alone, on an operand that fits any of `holders`."""


@function(egg_fn="detour")
def detour(source: i64Like, first: i64Like, second: i64Like) -> Unit:
    """A target lacks the second conversion from `source`, and may get there after the first."""


# Ops.


@function(egg_fn="op_kind")
def op_kind(op: i64Like, kind: i64Like) -> Unit: ...


@function(egg_fn="op_shape")
def op_shape(op: i64Like, shape: i64Like) -> Unit: ...


@function(egg_fn="runs_wide")
def runs_wide(op: i64Like, operands: i64Like, dtype: i64Like, plan: i64Like) -> Unit:
    """On the planned operands the op gives, in `dtype`, what rounds or wraps to its result."""


@function(egg_fn="runs_exactly")
def runs_exactly(op: i64Like, operands: i64Like, dtype: i64Like, plan: i64Like) -> Unit:
    """On the planned operands the op gives, in `dtype`, the very values of its result."""


@function(egg_fn="runs_narrow")
def runs_narrow(op: i64Like, operands: i64Like, dtype: i64Like, plan: i64Like) -> Unit:
    """On the planned operands the op gives its result, rounded or wrapped to `dtype`."""


@function(egg_fn="carrier")
def carrier(value: i64Like, dtype: i64Like) -> Unit:
    """A dtype that holds this result of a transpose or reshape, and is worth a try."""


@function(egg_fn="cast_plan")
def cast_plan(op: i64Like, conversion: i64Like, sources: i64Like, plan: i64Like) -> Unit:
    """The op only moves elements, and the plan converts the operands that they come from.

    `sources` has a bit for each dtype from which it may.
    """


@function(egg_fn="moves_first")
def moves_first(op: i64Like) -> Unit:
    """Every element of the op's result is an element of its first operand."""


@function(egg_fn="moves_all")
def moves_all(op: i64Like) -> Unit:
    """Every element of the op's result is an element of one of its operands, which are all data."""


@function(egg_fn="reshapes_to")
def reshapes_to(op: i64Like, shape: i64Like) -> Unit:
    """The op is a reshape that is spelled in another way, as a squeeze is."""


@function(egg_fn="reads_shape")
def reads_shape(op: i64Like) -> Unit:
    """The op looks at no element of its operand."""


@function(egg_fn="drops_axes")
def drops_axes(op: i64Like) -> Unit:
    """The op is a reduction whose result lacks the reduced axes."""


@function(egg_fn="sinks")
def sinks(value: i64Like, permutation: i64Like, inverse: i64Like) -> Unit:
    """One of the model's transposes could sink as far as this value."""


@function(egg_fn="flips_first")
def flips_first(op: i64Like, flipped: i64Like) -> Unit:
    """`flipped` is the op that takes its first matrix transposed."""


@function(egg_fn="flips_second")
def flips_second(op: i64Like, flipped: i64Like) -> Unit: ...


@function(egg_fn="per_tensor")
def per_tensor(op: i64Like) -> Unit:
    """The op quantizes or dequantizes every element of its first operand alike, at any shape."""


@function(egg_fn="undoes")
def undoes(
    quantize: i64Like, scales: i64Like, dequantize: i64Like, inner: i64Like, dtype: i64Like
) -> Unit:
    """With these lists of scale and zero point, every integer survives the trip through `dtype`."""

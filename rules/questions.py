"""Arithmetic on shapes and permutations, which rules ask for and the caller answers between rounds.

A rule asks by adding a row to `ask_NAME`. The answer, if there is one, is a row of `NAME` that
starts with the same columns. Repeated layers ask the same questions, so these tables stay small.
"""

from egglog import Unit, function, i64Like


@function(egg_fn="ask_composed")
def ask_composed(first: i64Like, second: i64Like) -> Unit: ...


@function(egg_fn="composed")
def composed(first: i64Like, second: i64Like, both: i64Like) -> Unit: ...


@function(egg_fn="ask_permuted_shape")
def ask_permuted_shape(shape: i64Like, permutation: i64Like) -> Unit: ...


@function(egg_fn="permuted_shape")
def permuted_shape(shape: i64Like, permutation: i64Like, permuted: i64Like) -> Unit: ...


@function(egg_fn="keeps_order")
def keeps_order(shape: i64Like, permutation: i64Like, permuted: i64Like) -> Unit:
    """A second answer to `ask_permuted_shape`, given if only axes of size 1 move."""


@function(egg_fn="ask_permuted_op")
def ask_permuted_op(op: i64Like, permutation: i64Like) -> Unit: ...


@function(egg_fn="permuted_op")
def permuted_op(op: i64Like, permutation: i64Like, permuted: i64Like, plan: i64Like) -> Unit:
    """On the planned operands, `permuted` gives the op's result transposed, to the bit."""


@function(egg_fn="ask_reduced_first")
def ask_reduced_first(op: i64Like, permutation: i64Like) -> Unit: ...


@function(egg_fn="reduced_first")
def reduced_first(op: i64Like, permutation: i64Like, early: i64Like, after: i64Like) -> Unit:
    """The reduction of a transposed operand equals `early`, and then the transpose `after`."""


@function(egg_fn="ask_transpose_first")
def ask_transpose_first(source: i64Like, shape: i64Like, permutation: i64Like) -> Unit: ...


@function(egg_fn="transpose_first")
def transpose_first(
    source: i64Like, shape: i64Like, permutation: i64Like, early: i64Like, final: i64Like
) -> Unit:
    """A reshape and then a transpose equal the transpose `early` and then a reshape to `final`."""


@function(egg_fn="ask_fused")
def ask_fused(source: i64Like, first: i64Like, shape: i64Like, second: i64Like) -> Unit: ...


@function(egg_fn="fused")
def fused(
    source: i64Like,
    first: i64Like,
    shape: i64Like,
    second: i64Like,
    split: i64Like,
    both: i64Like,
    final: i64Like,
) -> Unit:
    """Transposes round a reshape equal the transpose `both` between two reshapes."""

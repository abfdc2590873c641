"""Rules, their variables and their guards. `docs/rules.md` states the laws that they keep."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

from egraph.errors import InputError
from egraph.ir import DType, Shape, Value
from egraph.ir.graph import Array
from egraph.numerics.chains import keeps

from .expressions import Expr, Variable, call, computed
from .ops import Context, Op, Original
from .terms import Conversion, Elements, Tensor, applied, conversion_to, matched

Item = TypeVar("Item")

#: The rest of an op's operands, however many there are.
Operands = Sequence[Tensor]

CONTEXT = cast(Context, Variable("(context)", Context))


class Constant(Tensor):
    """The sort of a variable that matches only a constant."""


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    left: Tensor
    #: A tensor. A computed one may be several, and pairs of further tensors that are equal.
    right: Any
    #: Conditions, and tensors that must exist too.
    guards: tuple[Any, ...]
    #: Whether each op of the right side needs dtype variants of its own.
    makes_originals: bool = True


Family = Callable[..., Iterable[Rule]]


def equality(name: str, left: Tensor, right: object, *guards: object) -> Rule:
    """Wherever `left` occurs and the guards hold, it equals `right`."""
    return Rule(name, left, right, guards)


def rearranging(family: Family) -> Family:
    """Marks rules that only retype or move ops, whose variants `insertion` has already made."""
    return wraps(family)(lambda *xs: [replace(r, makes_originals=False) for r in family(*xs)])


class _OpVariable(Variable):
    __call__ = applied


def variable(name: str, sort: object) -> Any:
    if sort in (Tensor, Constant):
        value = Variable(f"{name}.value", Value) if sort is Constant else None
        elements, shape = Variable(f"{name}.elements", Elements), Variable(f"{name}.shape", Shape)
        return matched(name, elements, shape, value)
    return (_OpVariable if sort in (Op, Original) else Variable)(name, sort)


def rules_of(family: Family) -> list[Rule]:
    """A family's rules. Each of its parameters is a pattern variable of the annotated sort."""
    parameters = signature(family, eval_str=True).parameters.values()
    if bare := [each.name for each in parameters if each.annotation is each.empty]:
        raise InputError(f"the rule variable {bare[0]!r} needs a sort, as in `{bare[0]}: Tensor`.")
    rules = list(family(*(variable(each.name, each.annotation) for each in parameters)) or ())
    if not rules or not all(isinstance(rule, Rule) for rule in rules):
        raise InputError(f"{family!r} must yield rules, each made by `equality`.")
    return rules


def among(choice: Item, choices: Iterable[Item]) -> object:
    """A guard that gives a variable each of these values in turn."""
    return Expr(among, choice, choices)


@computed
def equal(first: object, second: object) -> bool:
    return first == second


@computed
def different(first: object, second: object) -> bool:
    return first != second


def has_dtype(x: Tensor, *names: str) -> bool:
    """Each name is a dtype, `integer` or `float`."""
    classes = {"integer": "is_integer", "float": "is_float"}
    wanted = frozenset(
        dtype
        for name in names
        for dtype in DType
        if (getattr(dtype, classes[name]) if name in classes else dtype is DType.parse(name))
    )
    return cast(bool, call(wanted.__contains__, x.dtype))


def fits(x: Tensor, to: Conversion | DType | str) -> bool:
    """The cast would change no value that the variable `x` can hold."""
    return holds_all(CONTEXT, x.elements, call(conversion_to, to))


@computed
def holds_all(context: Context, x: Elements, to: Conversion) -> bool:
    if x.values is None or not to.dtype.is_numeric:
        return x.dtype is to.dtype
    return keeps(x.values, x.dtype, to.dtype, to.mode(context.program.cast_mode))


@computed
def is_kind(f: Op, kind: str) -> bool:
    """The op has the plain meaning of this kind."""
    return f.kind == kind and "nonstandard" not in f.node.attributes and not f.node.op.form


def lacks(term: Tensor) -> bool:
    """Some target has no kernel for this op of the pattern."""
    return _lacks(CONTEXT, term)


@computed
def _lacks(context: Context, term: Tensor) -> bool:
    return context.lacks(term.source.node)


@computed
def array(constant: Constant) -> Array:
    return cast(Array, constant.source.load())

"""Values that are known only once a rule has matched, and Python functions of them."""

from collections.abc import Callable, Mapping
from functools import wraps
from operator import itemgetter
from typing import Any, ParamSpec, TypeVar, cast

from egraph.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Bindings = Mapping[str, Any]


class Expr:
    """A function and its arguments, of which some are expressions. Equal ones compare equal."""

    __slots__ = ("arguments", "function", "variables")

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        #: The names of the variables in it.
        self.variables: frozenset[str] = variables_in(*arguments)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Expr) and self.function is other.function
        return is_alike and self.arguments == cast(Expr, other).arguments

    def __hash__(self) -> int:
        return hash((self.function, self.variables))

    def __bool__(self) -> bool:
        raise InputError(
            "a rule tests what is known only once the rule matches. "
            "Make that a guard, or test it in a @computed function."
        )

    def rebuilt(self, *arguments: Any) -> Any:
        return call(self.function, *arguments)


class Variable(Expr):
    __slots__ = ("name", "sort")

    def __init__(self, name: str, sort: Any) -> None:
        super().__init__(Variable, name)
        self.name, self.sort, self.variables = name, sort, frozenset([name])

    def rebuilt(self, *_: Any) -> "Variable":
        return self


_NONE: frozenset[str] = frozenset()


def variables_in(*values: object) -> frozenset[str]:
    found = _NONE
    for value in values:
        if isinstance(value, Expr) and value.variables:
            found = found | value.variables
    return found


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result if all arguments are known, and otherwise an expression for it."""
    for argument in arguments:
        if isinstance(argument, Expr) and argument.variables:
            return Expr(function, *arguments)
    return function(*arguments)


def computed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a rule call a function on its variables. It runs once for each distinct match.

    It can be a guard, give a dtype, shape or permutation, or give the whole right side. None
    means that the rule does not apply.
    """

    @wraps(function)
    def deferred(*arguments: Any) -> Any:
        return call(function, *arguments)

    return cast(Callable[Arguments, Result], deferred)


def substitute(value: Any, replacements: Mapping[Expr, Any]) -> Any:
    if not variables_in(value):
        return value
    if value in replacements:
        return replacements[value]
    return value.rebuilt(*[substitute(argument, replacements) for argument in value.arguments])


def evaluator(value: Any) -> Callable[[Bindings], Any]:
    """A function that gives the value for bindings of its variables."""
    if not variables_in(value):
        return lambda _: value
    if isinstance(value, Variable):
        return itemgetter(value.name)
    function, parts = value.function, list(map(evaluator, value.arguments))
    # Most have one or two arguments, and building a list would double their time.
    if len(parts) == 1:
        return lambda bindings: function(parts[0](bindings))
    if len(parts) == 2:
        return lambda bindings: function(parts[0](bindings), parts[1](bindings))
    return lambda bindings: function(*[part(bindings) for part in parts])

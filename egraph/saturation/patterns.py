"""A rule's left side as an egglog query, and the rest as a Python function of what that binds.

The function reads only ops, dtypes and shapes, never tensors. So it runs once for each distinct
key, which all the layers of a model share.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import unwrap
from typing import Any, NamedTuple

from egraph.errors import InputError
from egraph.ir import DType, Shape, Value
from egraph.ir.inference import TermTypeError, may_be_equal
from egraph.rules import terms
from egraph.rules.expressions import Expr, Variable, call, evaluator, substitute, variables_in
from egraph.rules.language import CONTEXT, Constant, Family, Rule, among, equal, is_kind, variable
from egraph.rules.ops import Op, Original
from egraph.rules.terms import Elements, NotApplicableError, Tensor
from egraph.saturation.analysis import noted
from egraph.saturation.nodes import UNARY

(CONTEXT_NAME,) = variables_in(CONTEXT)
#: What a slot's guards call its op or constant.
IT = Variable("it", object)


@dataclass(eq=False)
class Slot:
    """An op or a constant in a pattern."""

    variable: Variable
    sort: str
    term: str
    operands: list[str] = field(default_factory=list)
    #: The variable for any further operands.
    rest: str | None = None
    #: Those that read nothing else. They are tested once for each op, before any match.
    guards: tuple[Expr, ...] = ()
    #: The kind that one of them asks for, if any does.
    kind: str | None = None


class Equation(NamedTuple):
    #: None for the tensor that was matched.
    left: Tensor | None
    right: Tensor


class Pattern:
    def __init__(self, rule: Rule, family: Family) -> None:
        self.name, self.family, self.makes_originals = rule.name, family, rule.makes_originals
        self.atoms: list[str] = []
        self.slots: list[Slot] = []
        #: The guards that read only the context.
        self.preconditions: list[Callable[[Mapping[str, Any]], Any]] = []
        #: The sort of each variable that the query binds.
        self.sorts: dict[str, str] = {}
        self._analyses: dict[str, tuple[str, str]] = {}
        self._names: dict[Expr, str] = {}
        self._replacements: dict[Expr, Any] = {}
        self._guards = [guard for guard in rule.guards if not isinstance(guard, Tensor)]
        if not isinstance(rule.left, Tensor) or rule.left.function is terms.matched:
            raise self._error("its left side must have an op, a cast, a transpose or a reshape")
        self.root = self._bind(rule.left)
        for required in rule.guards:
            if isinstance(required, Tensor):
                self._bind(required)
        self._compile(rule)

    def equations(self, bindings: Mapping[str, Any]) -> Iterator[Equation]:
        """What is equal, for one key."""
        for chosen in self._passing(bindings, 0):
            right = self._right(chosen)
            if self._expected:
                yield from _checked(right, *(side(chosen) for side in self._expected))
            else:
                for left_type, right_type in self._checks:
                    _check(left_type(chosen), right_type(chosen))
                yield Equation(None, right)

    def _passing(self, bindings: Mapping[str, Any], start: int) -> Iterator[Mapping[str, Any]]:
        for at in range(start, len(self._conditions)):
            chosen, condition = self._conditions[at]
            try:
                found = condition(bindings)
            except (NotApplicableError, TermTypeError):
                return
            if chosen:
                for choice in found:
                    yield from self._passing({**bindings, chosen: choice}, at + 1)
            if chosen or not found:
                return
        yield bindings

    def _compile(self, rule: Rule) -> None:
        left, right, *guards = (
            substitute(each, self._replacements) for each in (rule.left, rule.right, *self._guards)
        )
        conditions: list[tuple[str | None, Any]] = []
        for guard in guards:
            reads = variables_in(guard) - {CONTEXT_NAME}
            if isinstance(guard, Expr) and guard.function is among:
                conditions.append((guard.arguments[0].name, guard.arguments[1]))
            elif not reads:
                self.preconditions.append(evaluator(guard))
            elif slot := next((s for s in self.slots if reads == s.variable.variables), None):
                if guard.function is unwrap(is_kind):
                    slot.kind = guard.arguments[1]
                slot.guards += (substitute(guard, {slot.variable: IT}),)
            else:
                conditions.append((None, guard))

        checks, expected = [], []
        if not isinstance(right, Tensor):
            expected = [left.dtype, left.shape]
        elif right.function is not noted:
            pairs = (left.dtype, right.dtype), (left.shape, right.shape)
            checks = [pair for pair in pairs if pair[0] != pair[1]]
        passed_on: set[str] = set()
        read = [*expected, *(side for pair in checks for side in pair), *(c for _, c in conditions)]
        chosen = {name for name, _ in conditions if name}
        if self.makes_originals:
            read.append(right)
        else:
            right = _untyped(right, read, passed_on, chosen)

        key = variables_in(*read) - {CONTEXT_NAME} - chosen
        for name in sorted((key | passed_on) - chosen - self.sorts.keys()):
            if name not in self._analyses:
                raise self._error(f"{name.partition('.')[0]!r} is not on its left side")
            self.sorts[name], atom = self._analyses[name]
            self.atoms.append(atom)
        self.key = sorted(key)
        # A relation needs a column, so an empty key is a 0.
        self.key_columns = [f"?{name}" for name in self.key] or ["0"]
        self.key_sorts = [self.sorts[name] for name in self.key] or ["i64"]
        #: Whether the right side is the same for every key.
        self.is_fixed = not variables_in(right)
        self._conditions = [(name, evaluator(condition)) for name, condition in conditions]
        self._checks = [(evaluator(first), evaluator(second)) for first, second in checks]
        self._right, self._expected = evaluator(right), list(map(evaluator, expected))

    def _bind(self, term: Tensor, shape: Any = None) -> str:
        """The query's variable for a term. `shape` is given if an op above it fixes that."""
        if not isinstance(term, Tensor):
            raise self._error("only the last operand of a pattern can stand for several")
        if term in self._names:
            return self._names[term]
        is_variable = term.function is terms.matched
        name: str = term.arguments[0] if is_variable else str(len(self._names))
        self._names[term] = name
        self.sorts[name] = "Tensor"
        if is_variable:
            self._bind_variable(term, name, shape)
        elif term.function in UNARY:
            constructor, sort = UNARY[term.function]
            head = self._bind_head(term.arguments[0], sort)
            operand = self._bind(term.arguments[1], shape if sort == "Conversion" else None)
            self.atoms.append(f"(= ?{name} ({constructor} ?{head} ?{operand}))")
        elif term.function is terms.literal:
            constant = variable(name, Constant)
            self._bind_variable(constant, name, None)
            self._guards.append(call(_is_literal, constant.source, term))
        else:
            self._bind_op(term, name)
        return name

    def _bind_variable(self, term: Tensor, name: str, shape: Any) -> None:
        self._analyses[f"{name}.elements"] = "Elements", f"(= ?{name}.elements (elements ?{name}))"
        self._analyses[f"{name}.shape"] = "Shape", f"(= ?{name}.shape (shape ?{name}))"
        if shape is not None:
            self._replacements[term.arguments[2]] = shape
        if term.source is not None:
            self.sorts[term.source.name] = "Value"
            self.slots.append(Slot(term.source, "Value", name, guards=(call(_is_constant, IT),)))

    def _bind_head(self, head: Any, sort: str) -> str:
        """A variable for a conversion, a permutation or a shape."""
        head = substitute(head, self._replacements)
        if not isinstance(head, Variable):
            given, head = head, Variable(f"{sort.lower()}.{len(self.sorts)}", sort)
            is_conversion = isinstance(given, Expr) and given.function is terms.conversion_to
            if is_conversion and self._is_new(dtype := given.arguments[0]):
                self._replacements[dtype] = call(terms.dtype_of, head)
            self._guards.append(equal(head, given))
        self.sorts[head.name] = sort
        return str(head.name)

    def _bind_op(self, term: Tensor, name: str) -> None:
        f, *operands = term.arguments
        if term.function is terms.made:
            f = self._op_of_kind(f, Variable(f"op.{name}", Op))
        elif not isinstance(f, Variable):
            raise self._error("an op on its left side must be a variable, or made by `op`")
        self.sorts[f.name] = f.sort.__name__
        self.slots.append(slot := Slot(f, f.sort.__name__, name))
        self._replacements[term] = terms.matched(
            name, call(_result_elements, f), call(_result_shape, f), call(_op, f)
        )
        if operands and isinstance(rest := operands[-1], Variable):
            slot.rest, operands = rest.name, operands[:-1]
            self._replacements.setdefault(rest, call(_operands, f, len(operands), rest.name))
        for at, operand in enumerate(operands):
            slot.operands.append(self._bind(operand, call(_operand_shape, f, at)))
            if f.sort is Original and operand.function is terms.matched:
                self._replacements[operand] = terms.matched(
                    slot.operands[-1], *(call(part, f, at) for part in _OPERAND_PARTS)
                )

    def _op_of_kind(self, named: Any, f: Variable) -> Variable:
        if isinstance(named, Expr):
            kind, names, *values = named.arguments
            attributes = zip(names, values, strict=True)
        elif named.meaning:
            raise self._error(f"{named.name} is a declared op, which only a right side can have")
        else:
            kind, attributes = named.name, named.attributes
        self._guards.insert(0, is_kind(f, kind))  # type: ignore[arg-type]
        for name, wanted in attributes:
            found = call(_attribute, f, name)
            if self._is_new(wanted):
                self._replacements[wanted] = found
                self._guards.insert(1, equal(equal(found, None), False))
            else:
                self._guards.append(equal(found, wanted))
        return f

    def _is_new(self, value: object) -> bool:
        is_bound = isinstance(value, Variable) and (
            value in self._replacements or value.name in self.sorts
        )
        return isinstance(value, Variable) and not is_bound

    def _error(self, reason: str) -> InputError:
        return InputError(f"rule {self.name!r}: {reason}.")


def _untyped(term: Any, read: list[Any], passed_on: set[str], chosen: set[str]) -> Any:
    """Casts and moves need no types to be made, so egglog can pass their arguments on unread."""
    if isinstance(term, Variable) and term.name not in chosen:
        passed_on.add(term.name)
        return Expr(Variable, term.name)
    if isinstance(term, Tensor) and term.function is terms.matched:
        return terms.matched(term.arguments[0], None, None)
    if isinstance(term, Tensor) and (term.function in UNARY or term.function is noted):
        return term.rebuilt(*(_untyped(each, read, passed_on, chosen) for each in term.arguments))
    read.append(term)
    return term


def _checked(right: Any, dtype: DType, shape: Shape | None) -> Iterator[Equation]:
    for each in [right] if isinstance(right, Tensor) else right or ():
        equation = Equation(*each) if isinstance(each, tuple) else Equation(None, each)
        _check(equation.left.dtype if equation.left else dtype, equation.right.dtype)
        _check(equation.left.shape if equation.left else shape, equation.right.shape)
        yield equation


def _check(left: Any, right: Any) -> None:
    if left != right and (isinstance(left, DType) or not may_be_equal(left, right)):
        sides = [side if isinstance(side, DType) else list(side) for side in (left, right)]
        raise TermTypeError("its left side is {} and its right side is {}".format(*sides))


def _op(f: Op | Original) -> Op:
    return f.op if isinstance(f, Original) else f


def _elements(f: Op | Original, value: Value) -> Elements:
    is_known = isinstance(f, Original) and value in f.sets
    return Elements(value.dtype, f.sets[value]) if is_known else Elements.of(value.dtype)  # type: ignore[union-attr]


def _result_elements(f: Op | Original) -> Elements:
    return _elements(f, _op(f).result)


def _result_shape(f: Op | Original) -> Shape | None:
    return _op(f).result.shape


def _operand_shape(f: Op | Original, at: int) -> Shape | None:
    return _op(f).node.reads()[at].shape


def _operand(f: Original, at: int) -> Value:
    return f.op.node.reads()[at]


_OPERAND_PARTS = (lambda f, at: _elements(f, _operand(f, at)), _operand_shape, _operand)


def _operands(f: Op | Original, start: int, name: str) -> Sequence[Tensor]:
    # An `Op` stands for many nodes, whose constants differ.
    return [
        terms.matched(f"{name}.{at}", _elements(f, v), v.shape, v if type(f) is Original else None)
        for at, v in enumerate(_op(f).node.reads()[start : f.arity])
    ]


def _attribute(f: Op, name: str) -> Any:
    return f.node.attributes.get(name)


def _is_constant(value: Value) -> bool:
    return value.load is not None


def _is_literal(value: Value, literal: Tensor) -> bool:
    """Whether a constant has just this number, to the bit, and broadcasts nothing to more axes."""
    wanted = literal.arguments[0].load()
    is_single = value.load and value.shape == (1,) * min(len(value.shape or ()), wanted.ndim)
    return bool(value.load and is_single and value.load().tobytes() == wanted.tobytes())

"""One row of a target, and the signatures that it matches."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Meta

from egraph.errors import InputError
from egraph.ir import KINDS, DType, Op, Role, Signature
from egraph.ir.catalogue import FORMS
from egraph.targets.names import row_name
from egraph.targets.toml_tables import Names, one_of

ANY = "_"
Verb = Literal["allow", "also_allow", "deny", "departs", "in_host_memory"]
#: The values on which a kernel departs from the specification.
Trigger = Literal["nan", "infinity", "negative_zero", "overflow"]
#: What a rewrite may change about an op, and a kernel's result then show.
Change = Literal["dtype", "layout"]
_CHANGES = get_args(Change)
Positions = Annotated[
    tuple[Annotated[int, Meta(ge=0)], ...], Meta(description="a list of positions, from 0")
]


def dtype_label(text: str) -> str:
    return DType.parse(text).label


#: Kinds (`add`) and ops (`onnx.Add`).
OpNames = Annotated[tuple[str, ...], Names(row_name)]
#: Dtypes with spaces between them, parsed on first use.
DTypeText = Annotated[str, Names(dtype_label, " ".join)]


class Verdict(Enum):
    LEGAL = "legal"
    ILLEGAL = "illegal"
    #: The target does not say.
    UNCHECKED = "unchecked"


class Row(NamedTuple):
    """A `[[row]]` of a target file. Each field after `names` is a key, as is each variable."""

    verb: Verb
    names: OpNames
    signatures: Annotated[tuple[str, ...], Names()] = ()
    variables: tuple[tuple[str, DTypeText], ...] = ()
    dtypes: DTypeText = ""
    accumulators: DTypeText = ""
    since: int | None = None
    until: int | None = None
    only_as: Annotated[tuple[str, ...], Names(one_of("kind", (*KINDS, *FORMS)))] = ()
    on: Annotated[tuple[Trigger, ...], Names(one_of("class of values", get_args(Trigger)))] = ()
    varies_with: Annotated[tuple[Change, ...], Names(one_of("change", _CHANGES))] = _CHANGES
    #: What a device's kernel reads from the host's memory, and what it leaves there.
    operands: Positions = ()
    results: Positions = ()

    def covers_opset(self, opset: int) -> bool:
        return (self.since or 0) <= opset and (self.until is None or opset <= self.until)

    def patterns(self) -> list["Pattern"]:
        return [Pattern.parse(signature, self.variables) for signature in self.signatures]

    def verdict(self, op: Op, signature: Signature, positional: Signature) -> Verdict | None:
        """None if the row does not match. `positional` is laid out as the row's own op is."""
        if self.accumulators:
            accumulator = positional.accumulator
            if not (accumulator in parse_dtypes(self.accumulators) if accumulator else self.allows):
                return None
        if self.signatures:
            fits = {pattern.fit(positional) for pattern in self.patterns()}
        elif not self.dtypes:
            fits = {True}
        elif self.allows:
            listed = parse_dtypes(self.dtypes)
            unlisted = set(data_dtypes(op, signature)) - listed
            fits = {None if unlisted == {DType.OPAQUE} else not unlisted}
        else:
            denied = parse_dtypes(self.dtypes)
            fits = {not denied.isdisjoint(positional.operands + positional.results)}
        if True in fits:
            return Verdict.LEGAL if self.allows else Verdict.ILLEGAL
        return Verdict.UNCHECKED if None in fits and self.allows else None

    @property
    def allows(self) -> bool:
        return self.verb in ("allow", "also_allow")


class Slot(NamedTuple):
    #: Slots with one variable hold one dtype. "" ties a slot to no other.
    variable: str
    #: None for any dtype.
    dtypes: frozenset[DType] | None


class Pattern(NamedTuple):
    """A signature such as `bool T T -> T`. The last slot of each side repeats."""

    operands: tuple[Slot, ...]
    results: tuple[Slot, ...]

    @staticmethod
    @cache
    def parse(text: str, variables: tuple[tuple[str, str], ...]) -> "Pattern":
        if text.count("->") != 1:
            raise InputError(f"{text!r} is not a signature. Write one as in 'f16 f16 -> f32'.")
        declared = dict(variables)
        operands, results = (
            tuple(_slot(word, declared) for word in words(side)) for side in text.split("->")
        )
        return Pattern(operands, results)

    def fit(self, signature: Signature) -> bool | None:
        """Whether the dtypes fit, or None if that depends on one that is not known."""
        bound: dict[str, DType] = {}
        fits: bool | None = True
        for slot, dtype in self.pairs(signature):
            if slot.dtypes is None:
                continue
            if dtype is DType.OPAQUE:
                fits = fits if dtype in slot.dtypes else None
            elif dtype not in slot.dtypes or (
                slot.variable and bound.setdefault(slot.variable, dtype) is not dtype
            ):
                return False
        return fits

    def pairs(self, signature: Signature) -> Iterator[tuple[Slot, DType]]:
        for slots, dtypes in zip(self, signature[:2], strict=True):
            for position, dtype in enumerate(dtypes if slots else ()):
                if dtype:
                    yield slots[min(position, len(slots) - 1)], dtype


def words(text: str) -> list[str]:
    """The slots of a signature or of one side of it, however they are spaced."""
    spaced = text.replace(",", " ").replace("->", " ")
    return "|".join(part.strip() for part in spaced.split("|")).split()


def _slot(word: str, variables: Mapping[str, str]) -> Slot:
    if word == ANY:
        return Slot("", None)
    if word in variables:
        return Slot(word, parse_dtypes(variables[word]))
    if re.fullmatch(r"[A-Z]|T\d", word):
        raise InputError(
            f'type variable {word} has no dtypes. Add a line such as {word} = ["f32"].'
        )
    return Slot("", frozenset(map(DType.parse, word.split("|"))))


@cache
def parse_dtypes(text: str) -> frozenset[DType]:
    return frozenset(map(DType.parse, text.split()))


def labels(dtypes: frozenset[DType]) -> list[str]:
    return [dtype.label for dtype in DType if dtype in dtypes]


def data_position(op: Op) -> int | None:
    """Where the op's first data operand is, or None if it makes its elements from nothing."""
    if op.kind.name in ("fill", "eye", "random"):
        return None
    if op.kind.role is Role.LAYOUT and op.data_variable in op.operand_variables:
        return op.operand_variables.index(op.data_variable)
    return 0


def data_dtypes(op: Op, signature: Signature) -> list[DType]:
    """The dtypes of the elements that the op works on, not of its indices or conditions."""
    first, data = data_position(op), op.data_variable or None
    operands = [
        dtype
        for at, dtype in enumerate(signature.operands)
        if at == first or op.operand_variable(at) == data
    ]
    results = [
        dtype for at, dtype in enumerate(signature.results) if op.result_variable(at) == data
    ]
    return [dtype for dtype in operands + results if dtype]

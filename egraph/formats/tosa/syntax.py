"""MLIR text as a tree of operations, each of which knows where its parts are.

Generic ops and TOSA's custom ops have a grammar. Any other custom op runs until the next one
starts, and only its values and regions are picked out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from egraph.formats.tosa.scanner import GAP, SSA_NAME, STRING, Scanner, Span

MAX_NESTING = 100
MAX_RESULTS = 100_000

_USE = rf"{SSA_NAME}(?:#\d++)?"
_RESULT = rf"{SSA_NAME}(?:\s*+:\s*+\d{{1,9}}+)?"
_RESULTS = rf"{_RESULT}(?:{GAP},{GAP}{_RESULT})*+"
_USES = rf"(?:{_USE}(?:{GAP},{GAP}{_USE})*+)?"
_CUSTOM_NAME = r"(?:[A-Za-z_]\w*+\.[\w$.]++|(?:module|return|call|call_indirect|constant)\b)"
_HEAD = re.compile(
    rf'(?:({_RESULTS}){GAP}={GAP})?(?:"([^"\n]++)"{GAP}\({GAP}({_USES}){GAP}\)'
    rf"|({_CUSTOM_NAME})(?:(?={GAP}%){GAP}({_USES}))?)"
)
_OP_START = rf"(?:{SSA_NAME}(?:\s*+:\s*+\d++)?(?:\s*+,\s*+{_RESULT}){{0,999}}+\s*+={GAP})?"
_OP_START += rf'(?:"[\w$.]++"\s*+\(|{_CUSTOM_NAME})'
_ALIAS = re.compile(rf"([#!][\w$.-]++){GAP}={GAP}")
_NEXT_STATEMENT = re.compile(rf"{_OP_START}|[#!][\w$.-]++\s*+=|\}}|\{{-#|\Z")
_REGION_START = re.compile(rf"\{{{GAP}(?:\^|{_OP_START}(?!{GAP}[=,}}])|return\b)")
_TOKEN = re.compile(rf"{_USE}|[@#!^]?[\w$.]++|->|[^)\]>]")
_BEFORE_TYPES = re.compile(r'(?:[^:"(){}\[\]<>/%]++|\{[^"{}\[/]*+\})*+')
_LOCATION = re.compile(rf"{GAP}loc\s*+(?=\()")
_LABEL = re.compile(rf"\^[\w$.-]++{GAP}")
_ARGUMENT = re.compile(rf"({SSA_NAME}){GAP}:{GAP}")
_COLON = re.compile(rf"{GAP}:{GAP}")
_RESOURCE_KEY = re.compile(rf"([\w$.-]++|{STRING}){GAP}:{GAP}")
_RESULT_GROUP = re.compile(rf"//[^\n]*+|({SSA_NAME})(?:\s*+:\s*+(\d++))?")
_WITHOUT_GRAMMAR = ("tosa.cond_if", "tosa.while_loop", "tosa.yield", "tosa.variable")

#: Finds the values that a stretch of text names, as its group 1.
USE = re.compile(rf"{STRING}|//[^\n]*+|({_USE})")


@dataclass(eq=False, slots=True)
class Operation:
    name: str
    is_generic: bool
    #: Where the white space and comments before it start.
    lead: int
    start: int
    #: Where its name starts, after any results.
    name_start: int
    #: As they are used: `%a`, or `%b` and `%b#1` for `%b:2`.
    results: Sequence[str]
    #: In a custom op with regions, these include the arguments that it declares for them.
    operands: Sequence[str]
    attributes: Span = (0, 0)
    #: What follows the colon, up to any location.
    types: Span | None = None
    regions: Sequence[Region] = ()
    location: str = ""
    end: int = 0

    @property
    def has_grammar(self) -> bool:
        """Whether `types` is known to be `(operands) -> results`."""
        name = self.name
        return self.is_generic or (name[:5] == "tosa." and not name.startswith(_WITHOUT_GRAMMAR))


@dataclass(eq=False, slots=True)
class Region:
    #: From after the first block's label to the end of the last operation.
    start: int
    end: int = 0
    #: The names and types of the first block's arguments, if it has a label.
    arguments: dict[str, Span] | None = None
    operations: list[Operation] = field(default_factory=list)
    #: Where a second block starts, if one does.
    branch: int | None = None


def walk(operations: Sequence[Operation]) -> Iterator[Operation]:
    """Each operation, followed by those inside it."""
    for operation in operations:
        yield operation
        for region in operation.regions:
            yield from walk(region.operations)


def used_names(text: str) -> list[str]:
    return [name.removesuffix("#0") for name in USE.findall(text) if name]


class Document(Scanner):
    """A whole file."""

    def __init__(self, text: str, label: str) -> None:
        super().__init__(text, label)
        self.operations: list[Operation] = []
        self.aliases: dict[str, Span] = {}
        #: The hex string of each `dense_resource`, quotes included.
        self.blobs: dict[str, Span] = {}
        #: Where the last section of `blobs` lists its entries.
        self.blob_list: Span | None = None
        end = 0
        while (start := self.gap_end(end)) < len(text):
            if alias := _ALIAS.match(text, start):
                value = Operation(alias[1], False, end, start, start, (), ())
                end = self._free_form(value, alias.end(), 0)
                self.aliases[alias[1]] = self.resolved((alias.end(), end))
            elif text.startswith("{-#", start):
                end = self._resources(start + len("{-#"))
            else:
                self.operations.append(self._operation(end, start, 0))
                end = self.operations[-1].end

    def resolved(self, span: Span) -> Span:
        """What the alias at `span` stands for, or else `span`."""
        if self.text.startswith(("#", "!"), span[0]):
            return self.aliases.get(self.text_at(span).rstrip(), span)
        return span

    def arguments(self, opening: int) -> dict[str, Span]:
        """The name and type of each entry in the `(%name: type, ...)` at `opening`."""
        found = {}
        for start, _ in self.items(opening + 1, self.group_end(opening) - 1):
            if not (argument := _ARGUMENT.match(self.text, start)) or argument[1] in found:
                raise self.expected(start, "a new argument and its type")
            found[argument[1]] = (argument.end(), self.type_end(argument.end()))
        return found

    def _operation(self, lead: int, start: int, depth: int) -> Operation:
        text = self.text
        if not (head := _HEAD.match(text, start)):
            raise self.expected(start, "an operation or '}'" if depth else "an operation")
        results, quoted, quoted_uses, bare, bare_uses = head.groups()
        operation = Operation(
            quoted or bare,
            bool(quoted),
            lead,
            start,
            head.start(2) - 1 if quoted else head.start(4),
            self._result_names(results, start) if results else (),
            used_names(quoted_uses or bare_uses or ""),
        )
        if operation.has_grammar:
            end = self._attributes_and_types(operation, head.end(), depth)
        else:
            end = self._free_form(operation, head.end(4), depth)
        if location := _LOCATION.match(text, end):
            end = self.group_end(location.end())
            operation.location = " loc" + text[location.end() : end]
        operation.end = end
        return operation

    def _result_names(self, results: str, position: int) -> list[str]:
        if ":" not in results and "," not in results:
            return [results]
        groups = [(name, int(size or 1)) for name, size in _RESULT_GROUP.findall(results) if name]
        if sum(size for _, size in groups) > MAX_RESULTS:
            raise self.error(position, f"an op is limited to {MAX_RESULTS:,} results. Split it.")
        return [f"{name}#{i}" if i else name for name, size in groups for i in range(size)]

    def _attributes_and_types(self, operation: Operation, start: int, depth: int) -> int:
        text, position = self.text, start
        while not text.startswith(":", position := self.end_of(_BEFORE_TYPES, position)):
            if text.startswith("//", position):
                position = self.gap_end(position)
            elif operation.is_generic and text.startswith("(", position):
                position = self._region_list(operation, position, depth)
            elif text.startswith(("(", "[", "{", "<", '"'), position):
                position = self.group_end(position)
            else:
                raise self.expected(position, f"':' and the types of {operation.name}")
        operation.attributes = (start, position)
        start = self.gap_end(position + 1)
        end = self.type_end(self.arrow_end(self.type_end(start)))
        operation.types = (start, end)
        return end

    def _region_list(self, operation: Operation, position: int, depth: int) -> int:
        while not self.text.startswith(")", position):
            position = self.gap_end(self._region(operation, self.gap_end(position + 1), depth))
            if not self.text.startswith((",", ")"), position):
                raise self.expected(position, "')'")
        return position + 1

    def _free_form(self, operation: Operation, end: int, depth: int) -> int:
        text, first, operands = self.text, end, []
        types_start = None
        while not _NEXT_STATEMENT.match(text, start := self.gap_end(end)):
            if text[start] == "^" and "\n" in text[end:start]:
                break
            if end > first and (location := _LOCATION.match(text, start)):
                after = self.gap_end(self.group_end(location.end()))
                if _NEXT_STATEMENT.match(text, after) or text[after] == "^":
                    break
            if _REGION_START.match(text, start):
                end = self._region(operation, start, depth)
                continue
            is_group = text[start] in '"([{<'
            end = self.group_end(start) if is_group else self.end_of(_TOKEN, start, "an operation")
            if text.find("%", start, end) >= 0:
                operands += used_names(text[start:end])
            elif text[start] == ":" and types_start is None:
                types_start = self.gap_end(end)
        operation.operands = operands
        operation.attributes = (first, end)
        operation.types = None if types_start is None else (types_start, end)
        return end

    def _region(self, operation: Operation, opening: int, depth: int) -> int:
        text = self.text
        if not text.startswith("{", opening):
            raise self.expected(opening, "a region")
        if depth >= MAX_NESTING:
            raise self.error(opening, f"regions nest over {MAX_NESTING} deep. Flatten them.")
        end = opening + 1
        region = Region(end)
        while not text.startswith("}", start := self.gap_end(end)):
            if text.startswith("^", start):
                end = self._label(region, start)
            else:
                region.operations.append(self._operation(end, start, depth + 1))
                end = region.operations[-1].end
        region.end = end
        operation.regions = (*operation.regions, region)
        return start + 1

    def _label(self, region: Region, start: int) -> int:
        end, arguments = self.end_of(_LABEL, start, "a label"), {}
        if self.text.startswith("(", end):
            arguments, end = self.arguments(end), self.group_end(end)
        self.end_of(_COLON, end, "':'")
        end = self.gap_end(end) + 1
        if region.operations or region.arguments is not None:
            region.branch = region.branch or start
        else:
            region.start, region.arguments = end, arguments
        return end

    def _resources(self, end: int) -> int:
        text, first = self.text, 0
        path: list[str] = []
        while not text.startswith("#-}", start := self.gap_end(end)) or path:
            if text.startswith(",", start):
                end = start + 1
            elif path and text.startswith("}", start):
                path.pop()
                end = start + 1
            elif not (key := _RESOURCE_KEY.match(text, start)):
                raise self.expected(start, "a resource or '#-}'")
            elif text.startswith("{", key.end()):
                path.append(key[1])
                end = key.end() + 1
            elif text.startswith('"', key.end()):
                end = self.string_end(key.end())
                if path == ["dialect_resources", "builtin"]:
                    self.blobs[key[1].strip('"')] = (key.end(), end)
                    self.blob_list = (first := first or start, end)
            else:
                end = self.end_of(_TOKEN, key.end(), "a resource")
        return start + len("#-}")

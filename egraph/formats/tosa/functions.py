"""The functions of a document, and where their signatures are written."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from egraph.errors import InputError
from egraph.formats.tosa.scanner import GAP, STRING, Span
from egraph.formats.tosa.syntax import Document, Operation

SYMBOL = re.compile(rf"@([\w$.-]++|{STRING})")

_HEADER = re.compile(rf"{GAP}(?:(\w++){GAP})?{SYMBOL.pattern}{GAP}(?=\()")


class Function(NamedTuple):
    operation: Operation
    name: str
    is_private: bool
    #: The name and type of each argument.
    arguments: dict[str, Span]
    #: The generic form lists the arguments' types a second time.
    repeated_types: Sequence[Span]
    result_types: Sequence[Span]


def functions(document: Document) -> list[Function]:
    """Those that have a body: `@main` or else the first public one, and then the rest."""
    found = [_function(document, operation) for operation in _defined(document.operations)]
    if not found:
        raise InputError(f"{document.label}: there is no function here. Put the ops in func.func.")
    main = min(found, key=lambda function: (function.name != "main", function.is_private))
    return [main, *(function for function in found if function is not main)]


def _defined(operations: Sequence[Operation]) -> Iterator[Operation]:
    for operation in operations:
        if not operation.name.endswith(".func"):
            for region in operation.regions:
                yield from _defined(region.operations)
        elif operation.regions and operation.regions[0].operations:
            yield operation


def _function(document: Document, operation: Operation) -> Function:
    text, region = document.text, operation.regions[0]
    if operation.is_generic:
        attributes = document.attributes(*operation.attributes)
        if "function_type" not in attributes or "sym_name" not in attributes:
            raise document.expected(operation.attributes[0], "a function's name and type")
        name = document.text_at(attributes["sym_name"])
        visibility = document.text_at(attributes.get("sym_visibility", (0, 0)))
        opening, _ = document.resolved(attributes["function_type"])
        arguments, repeated = region.arguments or {}, _types(document, opening)
    elif header := _HEADER.match(text, operation.attributes[0]):
        visibility, name, opening = header[1] or "", header[2], header.end()
        arguments, repeated = region.arguments or document.arguments(opening), []
    else:
        raise document.expected(operation.attributes[0], "a function's name and arguments")
    end = document.gap_end(document.type_end(opening))
    results = _types(document, document.arrow_end(end)) if text.startswith("->", end) else []
    name = name.strip().strip('"')
    return Function(operation, name, "private" in visibility, arguments, repeated, results)


def _types(document: Document, start: int) -> list[Span]:
    """The types in a list, without the attributes that may follow each."""
    end = document.type_end(start)
    if not document.text.startswith("(", start):
        return [(start, end)]
    return [(item, document.type_end(item)) for item, _ in document.items(start + 1, end - 1)]

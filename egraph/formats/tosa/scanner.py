"""Stepping over MLIR text a bracket at a time, and over weights in a single search."""

import re

from egraph.errors import InputError

Span = tuple[int, int]

#: White space and comments.
GAP = r"\s*+(?://[^\n]*+\s*+)*+"
SSA_NAME = r"%[\w$.-]++"
STRING = r'"(?:[^"\\\n]++|\\.)*+"'

# No pattern enters a hex string or a `dense<[` list: `str.find` crosses those far faster.
_SHORT_STRING = rf'(?!"0x){STRING}'
_ATOM = rf'[^"()\[\]{{}}/<]++|<(?!\[)|{_SHORT_STRING}|//[^\n]*+|/'
_FLAT_GROUP = rf"[(\[{{](?:{_ATOM})*+[)\]}}]"
_IN_BRACKETS = re.compile(rf"(?:{_ATOM}|{_FLAT_GROUP})*+")
# Angle brackets nest only outside the other kinds, inside which `>=` compares.
_IN_ANGLES = re.compile(r'(?:[^"()\[\]{}<>-]++|->?)*+')
_IN_ITEM = re.compile(r'(?:[^"()\[\]{}<>,/-]++|->?|//[^\n]*+|/)*+')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}

_GAP = re.compile(GAP)
_STRING = re.compile(STRING)
_FLAT_TYPE = re.compile(r'\([^()"/]*+\)|[!\w][\w$.]*+(?:\s*+<[^<>("]*+>|\s*+(?=<))?|(?=\()')
_ARROW = re.compile(rf"{GAP}->{GAP}")
_ENTRY = re.compile(rf"([\w$.]++|{STRING}){GAP}(?:={GAP})?")
_KEYWORD = re.compile(r"(\w++)\s*+(?=[(<])")


class Scanner:
    def __init__(self, text: str, label: str) -> None:
        self.text = text
        self.label = label

    def text_at(self, span: Span) -> str:
        return self.text[span[0] : span[1]]

    def error(self, position: int, message: str) -> InputError:
        line = self.text.count("\n", 0, position) + 1
        return InputError(f"{self.label}, line {line}: {message}")

    def expected(self, position: int, what: str) -> InputError:
        position = self.gap_end(position)
        if position >= len(self.text):
            return self.error(
                len(self.text.rstrip()),
                f"expected {what}, but the file ends. It is cut short: export or copy it again.",
            )
        found = self.text[position : position + 30].partition("\n")[0]
        return self.error(
            position, f"expected {what}, but found {found!r}. Is this MLIR that mlir-opt reads?"
        )

    def end_of(self, pattern: re.Pattern[str], position: int, what: str = "more") -> int:
        if match := pattern.match(self.text, position):
            return match.end()
        raise self.expected(position, what)

    def gap_end(self, position: int) -> int:
        return self.end_of(_GAP, position)

    def string_end(self, start: int) -> int:
        text = self.text
        quote = text.find('"', start + 1)
        if quote < 0:
            raise self.expected(len(text), "the end of a string")
        if text.startswith('"0x', start) and text[quote - 1] != "\\":
            return quote + 1
        return self.end_of(_STRING, start, "a string that ends on its line")

    def group_end(self, position: int) -> int:
        """Where the string or the bracket that opens at `position` has closed."""
        text = self.text
        closers: list[str] = []
        while True:
            character = text[position : position + 1]
            if character == '"':
                position = self.string_end(position)
            elif character == "<" and (end := self._number_list_end(position)):
                position = end
            elif character in _CLOSERS:
                if character != "<" or not closers or closers[-1] == ">":
                    closers.append(_CLOSERS[character])
                position += 1
            elif closers and character == closers[-1]:
                closers.pop()
                position += 1
            else:
                raise self.expected(position, repr(closers[-1]) if closers else "a type")
            if not closers:
                return position
            position = self.end_of(_IN_ANGLES if closers[-1] == ">" else _IN_BRACKETS, position)

    def _number_list_end(self, start: int) -> int | None:
        text = self.text
        if not text.startswith("dense<[", start - len("dense")):
            return None
        end = text.find(">", start)
        if end < 0:
            raise self.expected(len(text), "the end of a constant")
        holds_numbers = text.find("<", start + 1, end) < 0 and text.find('"', start, end) < 0
        return end + 1 if holds_numbers else None

    def type_end(self, position: int) -> int:
        """Where the type, or the list of types in parentheses, at `position` ends."""
        end = self.end_of(_FLAT_TYPE, position, "a type")
        return self.group_end(end) if end == position or self.text.startswith("<", end) else end

    def arrow_end(self, position: int) -> int:
        return self.end_of(_ARROW, position, "'->'")

    def items(self, start: int, end: int) -> list[Span]:
        """The comma-separated items between two positions."""
        text, items = self.text, []
        while (start := self.gap_end(start)) < end:
            stop = start
            while (stop := self.end_of(_IN_ITEM, stop)) < end and text[stop] != ",":
                stop = self.group_end(stop)
            items.append((start, min(stop, end)))
            start = stop + 1
        return items

    def attributes(self, position: int, end: int) -> dict[str, Span]:
        """The attribute values between two positions: in `{}`, in `<{}>`, or as keywords."""
        text, found = self.text, {}
        while (position := self.gap_end(position)) < end:
            if keyword := _KEYWORD.match(text, position):
                position = self.group_end(keyword.end())
                found[keyword[1]] = (keyword.end() + 1, position - 1)
            elif text[position] == "{":
                opening, position = position, self.group_end(position)
                for start, stop in self.items(opening + 1, position - 1):
                    if not (entry := _ENTRY.match(text, start, stop)):
                        raise self.expected(start, "an attribute")
                    found[entry[1].strip('"')] = (entry.end(), stop)
            else:
                position = self.group_end(position) if text[position] in '"([' else position + 1
        return found

    def is_keyword(self, value: Span) -> bool:
        """Whether an attribute is like `axis(1)`, which LLVM 24 writes for `{axis = 1 : i32}`."""
        return self.text[value[0] - 1] in "(<"

"""An e-class as SVG, with the e-classes that it reads to its left."""

import textwrap
from typing import NamedTuple

from egraph.report.eclasses import Alternative, EClass
from egraph.report.formatting import printable
from egraph.report.page import TEMPLATES

_MOST_CLASSES, _MOST_NODES = 6, 8
#: In pixels, but for the letters in a line.
_LINE, _PADDING, _TITLE, _GAP, _LETTERS = 15, 8, 28, 14, 54


class _Row(NamedTuple):
    node: Alternative
    lines: list[str]
    top: int
    height: int


class _Box(NamedTuple):
    eclass: EClass
    rows: list[_Row]
    hidden: int
    top: int
    height: int


def draw(eclass: EClass) -> str:
    operands, left = eclass.operands(), list[_Box]()
    for operand in operands[:_MOST_CLASSES]:
        left.append(_box(operand, left[-1].top + left[-1].height + _GAP if left else 0))
    hidden = len(operands) - len(left)
    height = left[-1].top + left[-1].height if left else 0
    root = _box(eclass, max(height - _box(eclass, 0).height, 0) // 2)
    return TEMPLATES.get_template("eclass.svg").render(
        root=root,
        left={box.eclass.number: box for box in left},
        hidden=hidden,
        height=max(height + _TITLE * bool(hidden), root.height),
        line=_LINE,
        shortened=_shortened,
    )


def _box(eclass: EClass, top: int) -> _Box:
    rows, bottom = [], top + _TITLE
    for node in eclass.alternatives[:_MOST_NODES]:
        lines = textwrap.wrap(printable(node.verdict), _LETTERS, max_lines=3, placeholder=" …")
        rows.append(_Row(node, lines, bottom, _LINE * (1 + len(lines)) + _PADDING))
        bottom += rows[-1].height + _PADDING
    hidden = len(eclass.alternatives) - len(rows)
    return _Box(eclass, rows, hidden, top, bottom + _LINE * bool(hidden) - top)


def _shortened(text: str) -> str:
    """The ends of a line say the most."""
    text, half = printable(text), _LETTERS // 2 - 2
    return text if len(text) <= 2 * half + 1 else f"{text[:half]}…{text[-half:]}"

"""A saturation as an egglog program that reads like the model."""

import re
from collections import Counter
from functools import cache
from typing import Any

from egraph.ir import Value
from egraph.rules.ops import Op, Original
from egraph.rules.terms import Elements
from egraph.saturation.database import SORTS
from egraph.saturation.engine import Run
from egraph.saturation.lift import Lifted

#: What only carries numbers between egglog and Python.
_TRANSPORT = ("Named", "rows_", "load_", "new_keys", "report_", "forget")
_HEAD_SORTS = {
    "Cast": "Conversion",
    "Transpose": "Permutation",
    "Reshape": "Shape",
    "Leaf": "Value",
}


def as_egg(lifted: Lifted, run: Run) -> str:
    """egglog runs it to the same e-graph."""
    items, taken = lifted.numbering.items, Counter[tuple[str, str]]()

    @cache
    def named(sort: str, number: Any) -> str:
        if sort not in (*SORTS, "Tensor"):
            return f'"{number}"' if sort == "String" else str(number)
        label = lifted.values[number].name if sort == "Tensor" else _label(items[number])
        label = re.sub(r'[^ -~]|["\\#]', "_", label)
        taken[sort, label] += 1
        label += f"#{taken[sort, label]}" * (taken[sort, label] > 1)
        # These stay numbers, as `min` merges them.
        return f"${label}" if sort == "Elements" else f'({sort.lower()}-of "{label}")'

    lines = [f"(datatype {s} ({s.lower()}-of String))" for s in SORTS if s != "Elements"]
    lines += [f"(let {named('Elements', n)} {n})" for n in lifted.numbering.by_type[Elements]]
    lines += [
        declaration.text(lambda sort: "i64" if sort == "Elements" else sort)
        for name, declaration in run.declared.items()
        if not name.startswith(_TRANSPORT)
    ]
    lines.append("(constructor tensor-of (String) Tensor)")

    rows = [(row, constructor) for constructor, rows in lifted.rows.items() for row in rows]
    facts = []
    for (result, head, *rest), constructor in sorted(rows, key=lambda each: each[0][0]):
        name = named("Tensor", result)
        if constructor == "Analyses":
            facts.append(f"(set (elements {name}) {named('Elements', head)})")
            facts.append(f"(set (shape {name}) {named('Shape', rest[0])})")
            continue
        operands = " ".join(named("Tensor", operand) for operand in rest)
        if constructor.startswith("Original"):
            facts.append(f"({constructor} {named('Original', head)} {name} {operands})")
        elif constructor == "Copy":
            lines.append(f"(union {name} {operands})")
        else:
            sort = _HEAD_SORTS.get(constructor, "Op")
            lines.append(f"(union {name} ({constructor} {named(sort, head)} {operands}))")
    for entry in run.script:
        if isinstance(entry, str):
            facts.append(entry)
        else:
            sorts = run.declared[entry[0]].sorts
            facts += [f"({entry[0]} {' '.join(map(named, sorts, row))})" for row in entry[1]]
    return "\n".join([*lines, *facts, ""])


def _label(item: Any) -> str:
    if isinstance(item, Original):
        item = item.op
    if isinstance(item, Op):
        attributes = "".join(f" {name}={value}" for name, value in item.node.attributes.items())
        return f"{item.node.op.name}{attributes}: {item.node.signature} {_label(item.result.shape)}"
    if isinstance(item, Elements):
        values = None if item == Elements.of(item.dtype) else item.values
        return f"{item.dtype}:{values.low}..{values.high}" if values else str(item.dtype)
    if type(item) is tuple:
        return f"[{', '.join('?' if size is None else str(size) for size in item)}]"
    return repr(item) if isinstance(item, Value) else str(item)

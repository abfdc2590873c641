"""E-graphs in the JSON format of the egraph-serialize crate."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from math import inf
from typing import Any

from .problem import Problem

#: The largest size of a finite cost. Sums of such costs cannot overflow.
MAX_COST = 1e200

_TOP_KEYS = ("nodes", "root_eclasses", "class_data")
_NODE_KEYS = ("op", "children", "eclass", "cost", "subsumed")


class FormatError(ValueError):
    """Text that is not a serialized e-graph."""


@dataclass
class _Fault(Exception):
    """A mistake in well-formed JSON, and the keys that lead to it."""

    message: str
    keys: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class NamedProblem:
    """A problem with the names that its file gives to nodes and classes."""

    problem: Problem
    node_names: Sequence[str]
    class_names: Sequence[str]
    ops: Sequence[str]


def from_json(text: str | bytes) -> NamedProblem:
    """Read an e-graph. A subsumed node gets an infinite cost.

    >>> text = '{"nodes": {"n": {"op": "x", "eclass": "c"}}, "root_eclasses": ["c"]}'
    >>> from_json(text).problem
    Problem(class_count=1, node_class=[0], node_children=[()], node_cost=[1.0], roots=[0])
    """
    try:
        text = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
        return _read(json.loads(text, parse_int=float, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        raise FormatError(
            f"line {error.lineno}, column {error.colno}: this is not JSON: {error.msg}."
        ) from None
    except UnicodeDecodeError:
        raise FormatError("this is not JSON: it is not UTF-8 text.") from None
    except RecursionError:
        raise FormatError("it is nested far deeper than an e-graph's four levels.") from None
    except _Fault as fault:
        raise FormatError(f"line {_line(str(text), fault.keys)}: {fault.message}") from None


def to_json(
    problem: Problem, ops: Sequence[str], class_data: Sequence[Mapping[str, str]] = ()
) -> str:
    """Write an e-graph, with an op for each node. Nodes and classes are named by their numbers.

    `class_data` has texts for each class, of which viewers colour by `type` and list the rest.

    JSON has no infinity, so a node of infinite cost is marked as subsumed. A class with no node
    gets a subsumed one, for its readers to name.
    """
    rows = list(zip(ops, problem.node_class, problem.node_children, problem.node_cost, strict=True))
    empty = set(range(problem.class_count)).difference(problem.node_class)
    rows += [("empty", owner, (), inf) for owner in sorted(empty)]
    member = {row[1]: str(node) for node, row in enumerate(rows)}
    nodes = {
        str(node): {
            "op": op,
            "children": [member[child] for child in children],
            "eclass": str(owner),
            "cost": cost if cost < inf else MAX_COST,
            "subsumed": cost == inf,
        }
        for node, (op, owner, children, cost) in enumerate(rows)
    }
    roots, data = list(map(str, problem.roots)), dict(enumerate(class_data))
    return json.dumps({"nodes": nodes, "root_eclasses": roots, "class_data": data})


def _read(document: Any) -> NamedProblem:
    _check_keys(document, _TOP_KEYS, "the top level")
    nodes = _field(document, "nodes", dict, "an object")
    classes: dict[str, int] = {}
    class_of_node = {}
    ops, costs, children = [], [], []
    try:
        for name, node in nodes.items():
            _check_keys(node, _NODE_KEYS, "it")
            eclass = _field(node, "eclass", str, "a string")
            class_of_node[name] = classes.setdefault(eclass, len(classes))
            ops.append(_field(node, "op", str, "a string"))
            costs.append(_cost(node))
        for name in nodes:
            children.append(_look_up(nodes[name], "children", class_of_node, "node", default=[]))
    except _Fault as fault:
        raise _Fault(f"node {name!r}: {fault.message}", ("nodes", name, *fault.keys)) from None
    roots = list(_look_up(document, "root_eclasses", classes, "class"))
    problem = Problem(len(classes), list(class_of_node.values()), children, costs, roots)
    return NamedProblem(problem, list(nodes), list(classes), ops)


def _line(text: str, keys: Sequence[str]) -> int:
    """The line of the last of `keys`, each looked for after the one before it."""
    offset = 0
    for key in keys:
        forms = (re.escape(json.dumps(key, ensure_ascii=escaped)) for escaped in (False, True))
        if match := re.compile(rf"(?:{'|'.join(forms)})\s*:").search(text, offset):
            offset = match.end()
    return text.count("\n", 0, offset) + 1


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _Fault(f"the key {key!r} is given twice in one object. Keep one.", (key,))
    return fields


def _check_keys(fields: Any, known: Sequence[str], what: str) -> None:
    if not isinstance(fields, dict):
        raise _Fault(f"{what} must be an object with the keys {', '.join(known)}.")
    # Other tools add keys of their own, so only one that is near a missing key counts as a typo.
    for key in fields:
        if key not in known and (hint := _hint(key, [k for k in known if k not in fields])):
            raise _Fault(f"unknown key {key!r}.{hint}", (key,))


def _field(fields: dict[str, Any], key: str, kind: type, expected: str, default: Any = None) -> Any:
    value = fields.get(key, default)
    if isinstance(value, kind):
        return value
    if key in fields:
        raise _Fault(f"{key!r} must be {expected}.", (key,))
    raise _Fault(f"{key!r} is missing: give {expected}.")


def _cost(node: dict[str, Any]) -> float:
    cost: float = _field(node, "cost", float, "a number", default=1.0)
    if not (abs(cost) <= MAX_COST or cost == inf):
        raise _Fault(f"'cost' is {cost}: give a number from {-MAX_COST} to {MAX_COST}.", ("cost",))
    return inf if _field(node, "subsumed", bool, "true or false", default=False) else cost


def _look_up(
    fields: dict[str, Any], key: str, classes: dict[str, int], what: str, default: Any = None
) -> tuple[int, ...]:
    names = _field(fields, key, list, f"a list of {what} names", default)
    for name in names:
        if not isinstance(name, str):
            raise _Fault(f"{key!r} must hold {what} names, as strings.", (key,))
        if name not in classes:
            hint = _hint(name, classes)
            raise _Fault(f"{key!r} names {name!r}, which is no {what}.{hint}", (key,))
    return tuple([classes[name] for name in names])


def _hint(word: str, valid: Collection[str]) -> str:
    # Comparing is slow, so very long words and most of a huge e-graph's names are left out.
    nearest = get_close_matches(word.lower()[:100], islice(valid, 20_000), n=1, cutoff=0.7)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""

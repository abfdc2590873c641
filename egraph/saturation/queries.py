"""A pattern's egglog queries: one for each arity in which its ops occur."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from egraph.ir import Value
from egraph.rules.expressions import Expr, evaluator
from egraph.rules.ops import Op, Original
from egraph.saturation.database import Database, Row, relation
from egraph.saturation.lift import Lifted
from egraph.saturation.patterns import CONTEXT_NAME, IT, Pattern, Slot

_TYPES = {"Op": Op, "Original": Original, "Value": Value}


class Query(NamedTuple):
    atoms: list[str]
    #: The sort of each of its variables.
    sorts: dict[str, str]


class _Filter:
    """Which ops or constants pass a slot's guards."""

    def __init__(self, slot: Slot, number: int) -> None:
        names = (getattr(guard.function, "__name__", "").strip("_") for guard in slot.guards)
        self.name, self.guards = f"{'+'.join(names)}-{number}", list(map(evaluator, slot.guards))
        self.tested = 0
        self.arities: set[int] = set()


class Queries:
    def __init__(self, database: Database, lifted: Lifted, rows: dict[str, list[Row]]) -> None:
        """The ops that pass a filter are added to `rows`."""
        self._lifted, self._rows = lifted, rows
        self._by_guards: dict[tuple[str, tuple[Expr, ...]], _Filter] = {}
        self._by_slot: dict[Slot, _Filter] = {}
        self._made: set[tuple[Pattern, tuple[int, ...]]] = set()
        for sort in _TYPES:
            database.declare(f"passes_{sort}", relation(f"passes_{sort}", ["String", sort]))

    def new_for(self, pattern: Pattern) -> Iterator[Query]:
        choices: dict[str, set[int]] = {}
        for slot in pattern.slots:
            count = len(slot.operands)
            lengths = {arity - count for arity in self._filter(slot).arities if arity >= count}
            if slot.rest:
                lengths = choices[slot.rest] = lengths & choices.get(slot.rest, lengths)
            if not (lengths if slot.rest else 0 in lengths):
                return
        for chosen in product(*map(sorted, choices.values())):
            if (pattern, chosen) not in self._made:
                self._made.add((pattern, chosen))
                yield self._query(pattern, dict(zip(choices, chosen, strict=True)))

    def _filter(self, slot: Slot) -> _Filter:
        """Tests the slot's guards on whatever has been numbered since it last did."""
        if slot not in self._by_slot:
            new = _Filter(slot, len(self._by_guards))
            self._by_slot[slot] = self._by_guards.setdefault((slot.sort, slot.guards), new)
        found, numbering = self._by_slot[slot], self._lifted.numbering
        numbers, bindings = (
            numbering.by_type[slot.kind or _TYPES[slot.sort]],
            {CONTEXT_NAME: self._lifted},
        )
        for number in numbers[found.tested :]:
            item = bindings[IT.name] = numbering.items[number]
            for guard in found.guards:
                if not guard(bindings):
                    break
            else:
                found.arities.add(0 if slot.sort == "Value" else item.arity)
                if found.guards:
                    self._rows[f"passes_{slot.sort}"].append((found.name, number))
        found.tested = len(numbers)
        return found

    def _query(self, pattern: Pattern, lengths: Mapping[str, int]) -> Query:
        lists = {name: [f"{name}.{at}" for at in range(n)] for name, n in lengths.items()}
        atoms = list(pattern.atoms)
        for slot in pattern.slots:
            names = [*slot.operands, *lists.get(slot.rest or "", ())]
            f, operands = f"?{slot.variable.name}", "".join(f" ?{name}" for name in names)
            if slot.sort == "Original":
                atoms.append(f"(Original{len(names)} {f} ?{slot.term}{operands})")
            else:
                constructor = "Leaf" if slot.sort == "Value" else f"Apply{len(names)}"
                atoms.append(f"(= ?{slot.term} ({constructor} {f}{operands}))")
            if slot.guards:
                atoms.append(f'(passes_{slot.sort} "{self._by_slot[slot].name}" {f})')
        return Query(atoms, pattern.sorts | {x: "Tensor" for xs in lists.values() for x in xs})

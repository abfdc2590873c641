"""The egglog tables of terms and analyses, and the model's way into them."""

from collections.abc import Mapping, Sequence

from egraph.saturation.database import Database, Declaration, Row, relation, rule

_PRELUDE = Declaration(
    """(sort Tensor)
(constructor Leaf ({}) Tensor)
(constructor Cast ({} Tensor) Tensor)
(constructor Transpose ({} Tensor) Tensor)
(constructor Reshape ({} Tensor) Tensor)
(function elements (Tensor) i64 :merge (min old new))
(function shape (Tensor) {} :merge old)
(function unrounded (Tensor {}) Tensor :merge old)""",
    ("Value", "Conversion", "Permutation", "Shape", "Shape", "Rounding"),
)
CONSTRUCTORS = ("Leaf", "Cast", "Transpose", "Reshape", "Apply")


def declare_arity(database: Database, arity: int) -> None:
    apply, original, tensors = f"Apply{arity}", f"Original{arity}", ["Tensor"] * arity
    template = f"(constructor {apply} ({' '.join(['{}', *tensors])}) Tensor)"
    database.declare(apply, Declaration(template, ["Op"]))
    database.declare(original, relation(original, ["Original", "Tensor", *tensors]))


def load(database: Database, tables: Mapping[str, Sequence[Row]]) -> None:
    """Builds the terms from `Lifted.rows`. `Named` gives the e-class of a value's number."""
    database.declare("prelude", _PRELUDE)
    database.declare("Named", Declaration("(constructor Named (i64) Tensor)"))
    # In a fixed order, so that a result does not depend on the models that came before.
    for arity in sorted({*range(4), *(len(rows[0]) - 2 for rows in tables.values())}):
        declare_arity(database, arity)
    for name, rows in tables.items():
        operands = [f"?{at}" for at in range(len(rows[0]) - 2)]
        named = " ".join(f"(Named {operand})" for operand in operands)
        action = {
            "Analyses": "(set (elements (Named ?y)) ?head) (set (shape (Named ?y)) ?0)",
            "Copy": "(union (Named ?y) (Named ?0))",
            f"Original{len(operands)}": f"({name} ?head (Named ?y) {named})",
        }.get(name, f"(union (Named ?y) ({name} ?head {named}))")
        query = f"(rows_{name} ?y ?head {' '.join(operands)})"
        database.declare(f"rows_{name}", relation(f"rows_{name}", ["i64"] * len(rows[0])))
        database.declare(f"load_{name}", rule(f"load_{name}", [query], [action]))
        database.insert(f"rows_{name}", rows)
    rules = " ".join(f"load_{name}" for name in tables)
    database.run(f"(unstable-combined-ruleset loading {rules}) (run loading 1)")

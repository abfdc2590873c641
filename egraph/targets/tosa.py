"""The TOSA targets, named as ExecuTorch names them: `TOSA-1.0+INT+FP+bf16`."""

import re
from collections.abc import Collection
from typing import Any

from egraph.errors import InputError, did_you_mean
from egraph.targets.rows import ANY, Row, Verdict, parse_dtypes
from egraph.targets.target import Target
from egraph.targets.tosa_facts import facts, op_names

_NAME = re.compile(r"tosa-?(?:1\.0*([01])(?:\.(?:\d+|draft))?)((?:\+[^+]*)*)")
_PROFILES = ("INT", "FP")
#: What MLIR and the specification call what ExecuTorch abbreviates.
_ALIASES = {"pro_int": "INT", "pro_fp": "FP", "variable": "var", "controlflow": "cf"}


def target(name: str) -> Target:
    version, features = _parse(name)
    has = {"1.0", version, *features}
    if "mxfp" in has:  # MLIR and ExecuTorch have one name for all the block-scaled types.
        has.update(feature for feature in facts()["extensions"] if feature.startswith("mx_"))
    dtypes = [dtype for dtype, feature in facts()["dtypes"].items() if feature in has]
    rows = [
        row
        for table in facts()["row"]
        if has.issuperset(table.get("needs", ())) and (row := _row(table, dtypes))
    ]
    present = {op for row in rows for op in row.names}
    absent = tuple(op for op in op_names() if op not in present)
    return Target(
        "+".join([f"TOSA-{version}", *features]),
        f"TOSA {'1.0' if version == '1.0' else '1.1 (draft)'} with {', '.join(features)}.",
        (Row("deny", absent), *rows) if absent else tuple(rows),
        unlisted_casts=Verdict.ILLEGAL,
        storable=parse_dtypes(" ".join(dtypes)),
    )


def _parse(name: str) -> tuple[str, list[str]]:
    """The version, and the profiles and extensions in a fixed order."""
    match = _NAME.fullmatch("".join(name.lower().split()))
    if not match:
        raise InputError(
            f"unknown target {name!r}. Name TOSA 1.0 or 1.1, as in 'TOSA-1.0+INT+FP+bf16'."
        )
    version = f"1.{match[1]}"
    extensions = facts()["extensions"]
    known = {feature.lower(): feature for feature in (*_PROFILES, *extensions)}
    features = set()
    for word in match[2].split("+")[1:]:
        feature = (known | _ALIASES).get(word.replace("-", "_").removeprefix("ext_"))
        if feature is None:
            hint = did_you_mean(word, known.values())
            raise InputError(f"target {name!r}: unknown profile or extension {word!r}.{hint}")
        features.add(feature)
    if features.isdisjoint(_PROFILES):
        raise InputError(f"target {name!r} has no profile. Add +INT, +FP or both.")
    for feature, needs in extensions.items():
        if feature in features and needs.get("since", version) != version:
            raise InputError(f"target {name!r}: {feature} needs TOSA-{needs['since']}.")
        if feature in features and features.isdisjoint(needs["profiles"]):
            raise InputError(f"target {name!r}: {feature} needs +{needs['profiles'][0]}.")
    return version, [feature for feature in known.values() if feature in features]


def _row(table: dict[str, Any], dtypes: Collection[str]) -> Row | None:
    """The part of a row that uses only these dtypes."""
    variables = {
        key: kept
        for key in table
        if key.isupper() and (kept := " ".join(d for d in table[key] if d in dtypes))
    }
    usable = {*dtypes, *variables, ANY, "->"}
    signatures = []
    for text in table.get("signatures", ()):
        slots = ["|".join(w for w in slot.split("|") if w in usable) for slot in text.split()]
        if all(slots):
            signatures.append(" ".join(slots))
    if "signatures" in table and not signatures:
        return None
    used = " ".join(signatures).split()
    return Row(
        "allow",
        tuple(f"tosa.{op}" for op in table["allow"]),
        tuple(signatures),
        tuple(pair for pair in variables.items() if pair[0] in used),
        accumulators=" ".join(d for d in table.get("accumulators", ()) if d in dtypes),
    )

"""The models of an experiment, each with its name and its options."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from egraph.api import SaturateOptions
from egraph.errors import InputError, did_you_mean
from egraph.experiments.jobs import with_evaluated_annotations


@dataclass(frozen=True)
class Subject:
    name: str
    model: object
    #: Keywords for `saturate`.
    options: Mapping[str, Any]


def subjects(
    models: object, shared: SaturateOptions, per_model: Mapping[str, SaturateOptions] | None
) -> list[Subject]:
    by_name, own = named("model", models, _model_name), per_model or {}
    for name in own:
        if name not in by_name:
            raise InputError(f"per_model names no model {name!r}.{did_you_mean(name, by_name)}")
    return [
        # A worker may have started in another folder.
        Subject(
            name,
            Path(model).absolute() if isinstance(model, str | os.PathLike) else model,
            _checked({**shared, **own.get(name, {})}),
        )
        for name, model in by_name.items()
    ]


def named(noun: str, given: Any, name_of: Callable[[Any], str]) -> dict[str, Any]:
    """One item, several, or a mapping from names to items. Namesakes are numbered."""
    if isinstance(given, Mapping):
        found = {str(name): item for name, item in given.items()}
    else:
        items = _listed(given)
        names = list(map(name_of, items))
        counts = Counter(names)
        found = {
            name if counts[name] == 1 else f"{name} #{number}": item
            for number, (name, item) in enumerate(zip(names, items, strict=True), 1)
        }
    if not found:
        raise InputError(f"no {noun} was given. Give at least one.")
    return found


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _model_name(model: object) -> str:
    return Path(model).name if isinstance(model, str | os.PathLike) else type(model).__name__


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    valid = SaturateOptions.__annotations__
    for key in options:
        if key not in valid:
            raise InputError(f"unknown option {key!r}.{did_you_mean(key, valid)}")
    rules = _listed(options.get("rules", ()))
    return options | {"rules": list(map(with_evaluated_annotations, rules))}

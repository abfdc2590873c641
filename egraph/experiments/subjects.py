"""The models of an experiment, each with its name and its options."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, get_type_hints

from egraph.api import SaturateOptions, TargetSpec, saturate
from egraph.api.space import Space
from egraph.errors import InputError, did_you_mean
from egraph.stages import checked_time_limit


class Subject(NamedTuple):
    name: str
    model: object
    #: Seconds for each saturation, and for each extraction.
    time_limit: float
    options: Mapping[str, Any]

    def saturate(self, target: TargetSpec | Sequence[TargetSpec], level: str) -> Space:
        return saturate(self.model, target, level, time_limit=self.time_limit, **self.options)


def subjects(
    models: object,
    time_limit: float,
    shared: SaturateOptions,
    per_model: Mapping[str, SaturateOptions] | None,
) -> list[Subject]:
    by_name, own = named("model", models), per_model or {}
    refuse_unknown("per_model names no model", own, by_name)
    found = []
    for name, model in by_name.items():
        options: dict[str, Any] = {**shared, **own.get(name, {})}
        refuse_unknown("unknown option", options, SaturateOptions.__annotations__)
        options["rules"] = sendable_rules(options.get("rules", ()))
        # A worker may have started in another folder.
        located = Path(model).absolute() if isinstance(model, str | os.PathLike) else model
        found.append(Subject(name, located, checked_time_limit(time_limit), options))
    return found


def _name_of(item: object) -> str:
    if isinstance(item, str | os.PathLike):
        return Path(item).name
    return getattr(item, "__name__", type(item).__name__)


def named(noun: str, given: Any, name_of: Callable[[Any], str] = _name_of) -> dict[str, Any]:
    """One item, several, or a mapping from names to items. Namesakes are numbered."""
    if not (items := list(given.values()) if isinstance(given, Mapping) else listed(given)):
        raise InputError(f"no {noun} was given. Give at least one.")
    names = list(map(str, given) if isinstance(given, Mapping) else map(name_of, items))
    return {
        name if names.count(name) == 1 else f"{name} #{number}": item
        for number, (name, item) in enumerate(zip(names, items, strict=True), 1)
    }


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def refuse_unknown(fault: str, names: Iterable[str], known: Mapping[str, object]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{fault} {name!r}.{did_you_mean(name, known)}")


def sendable_rules(given: object) -> list[object]:
    return list(map(_with_evaluated_annotations, listed(given)))


def _with_evaluated_annotations(rule: object) -> object:
    """A rule's sorts are its annotations, but cloudpickle leaves out the names that they use."""
    if not isinstance(rule, FunctionType) or str not in map(type, rule.__annotations__.values()):
        return rule
    copy = FunctionType(rule.__code__, rule.__globals__, None, rule.__defaults__, rule.__closure__)
    copy.__annotations__ = get_type_hints(rule)
    return copy

"""Vela has the last word on a program for an Ethos-U.

Costs price each op alone. Vela fuses ops, chooses their blocks and packs their tensors, so a change
that costs less can still take more cycles or more SRAM. Only those that it confirms are kept.
"""

import shutil
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from graphlib import CycleError
from pathlib import Path
from subprocess import TimeoutExpired
from tempfile import TemporaryDirectory

from egraph.costs.pricing import Pricer
from egraph.errors import InputError
from egraph.formats.tosa import vela
from egraph.formats.tosa.vela import Estimate, Estimates, RefusedError
from egraph.ir import Graph, Node
from egraph.ir.changes import changes_between, with_changes
from egraph.selection.saturated import Selection
from egraph.targets.legality import survey

#: Vela gets this many times as long for a candidate as it took for the input, and some seconds.
_PATIENCE, _SPARE_SECONDS = 4, 20
_NOT_COMPILED = (RefusedError, InputError, CycleError, TimeoutExpired)

#: The nodes of the changes that are made.
_Changed = frozenset[Node]


def measured(selection: Selection, deadline: float) -> Selection:
    """With only the changes that leave Vela's cycles and SRAM no higher than the input's."""
    space, target = selection.space, selection.target

    def graphs_with(changed: _Changed) -> list[Graph]:
        pairs = zip(space.program.graphs, selection.graphs, strict=True)
        return [with_changes(before, after, changed) for before, after in pairs]

    def compiled(changed: _Changed, timeout: float | None) -> Estimate:
        with TemporaryDirectory() as folder:
            space.program.save(graphs_with(changed), path := Path(folder, "model.tosa"))
            return vela.estimate(path, target.vela, timeout)

    needed, optional = _grouped_changes(selection)
    try:
        if missing := [tool for tool in vela.TOOLS if not shutil.which(tool)]:
            changed, estimates = needed, Estimates(untried=len(optional), missing=missing[0])
        else:
            changed, estimates = _search(compiled, needed, optional, deadline)
        graphs = graphs_with(changed)
    except _NOT_COMPILED as error:
        # There is nothing to be worse than.
        return replace(selection, vela=Estimates(refusal=str(error)))
    cost = space.legal_cost(graphs, target, Pricer(selection.cost_model))
    return replace(
        selection,
        graphs=graphs,
        cost=cost,
        optimal=selection.optimal and cost <= selection.cost,
        timed_out=selection.timed_out or bool(estimates.untried and not missing),
        vela=estimates,
    )


def _search(
    compiled: Callable[[_Changed, float | None], Estimate],
    needed: _Changed,
    optional: Sequence[_Changed],
    deadline: float,
) -> tuple[_Changed, Estimates]:
    """The input and the whole result are compiled whatever the time, and mixes while it lasts."""
    start, limit = time.monotonic(), compiled(needed, None)
    patience = _PATIENCE * (time.monotonic() - start) + _SPARE_SECONDS

    @cache
    def within_limit(changed: _Changed) -> Estimate | None:
        try:
            found = limit if changed == needed else compiled(changed, patience)
        except _NOT_COMPILED:
            return None
        return found if found.is_within(limit) else None

    everything = needed.union(*optional)
    changed = everything if within_limit(everything) else needed
    best, untried = within_limit(changed) or limit, list(optional)
    while untried and time.monotonic() < deadline:
        trial = changed ^ untried.pop(0)
        if (found := within_limit(trial)) and found < best:
            changed, best = trial, found
    left_out = [group for group in optional if not group <= changed]
    rejected = sum(group not in untried for group in left_out)
    return changed, Estimates(None if needed else limit, best, rejected, len(left_out) - rejected)


def _grouped_changes(selection: Selection) -> tuple[_Changed, Sequence[_Changed]]:
    """What makes the model legal, and the other changes, the most promising first.

    Those that repeated layers share are one group, so that the trials are few.
    """
    space, target, price = selection.space, selection.target, Pricer(selection.cost_model)
    before, after = space.program.graphs, selection.graphs
    gains = {node: price(view, node) for node, view in space.as_run(before, target)}
    gains |= {node: -price(view, node) for node, view in space.as_run(after, target)}
    needed: set[Node] = set()
    groups: dict[Hashable, list[Node]] = {}
    for old, new in zip(before, after, strict=True):
        for change in changes_between(old, new):
            is_legal = survey([Graph((), change, ())], target).ok
            if is_legal and space.may_keep_input:
                key = tuple((node.op, node.result.dtype, node.result.shape) for node in change)
                groups.setdefault(key, []).extend(change)
            else:
                needed.update(change)
    ordered = sorted(groups.values(), key=lambda nodes: -sum(map(gains.__getitem__, nodes)))
    return frozenset(needed), list(map(frozenset, ordered))

"""The options that can get a refused model further. Each is tried before it is named."""

from collections.abc import Iterator, Mapping, Sequence

from egraph.errors import some
from egraph.ir import NUMERIC, DType, Node, Role, Value
from egraph.ir.sizes import input_dims
from egraph.numerics.analysis import analyse
from egraph.numerics.chains import changed_value
from egraph.numerics.extents import Size
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import Fidelity
from egraph.passes.lossy import lossy_form
from egraph.saturation.lift import Lifted
from egraph.saturation.variants import VariantSearch
from egraph.targets import Target
from egraph.targets.support import cast_signature

Sets = Mapping[Value, ValueSet]

#: If a range this tight does not help, none will.
_TIGHT = ValueSet.on_grid(1, 2)


def suggested_dtype(dtype: DType, target: Target) -> DType:
    floats, integers = (DType.F32, DType.F16), (DType.I32, DType.I16, DType.I8)
    near = (*floats, *integers) if dtype.is_float else (*integers, *floats)
    return next(filter(target.stores, near), near[0])


class Hints:
    """An option helps if one of the illegal `nodes` gains a legal form by it."""

    def __init__(self, nodes: Sequence[Node], lifted: Lifted, target: Target) -> None:
        self._nodes, self._lifted, self._target = nodes, lifted, target
        self._main = lifted.graphs[0]
        self._inputs = [value for value in self._main.inputs if value.dtype.is_numeric]
        self._known = self._forms(lifted.sets)

    def range(self) -> str | None:
        sizes = map(Size, dict.fromkeys(input_dims(self._main.inputs).values()))
        tight = {value: _TIGHT for value in self._inputs if _TIGHT.fits(value.dtype)}
        bounded = self._needed(tight | dict.fromkeys(sizes, _TIGHT))
        names = [f"the size {v.name!r}" if isinstance(v, Size) else repr(v.name) for v in bounded]
        return (
            f"bound {some(names, str)} with --range, if a narrower dtype is then enough"
            if names
            else None
        )

    def ways(self, *, was_lossy: bool) -> Iterator[str]:
        yield from filter(None, [self.range()])
        program, support = self._lifted.program, self._lifted.support
        if not was_lossy and any(
            lossy_form(program, n, support, self._target) for n in self._nodes
        ):
            yield "accept a change of values with --allow-lossy"
        if retyped := self._retyped():
            options = [f"--io-dtype '{v.name}={self._narrow(v)}'" for v in retyped]
            yield f"retype the interface with {some(options, str)}"

    def _narrow(self, value: Value) -> DType:
        return suggested_dtype(value.dtype, self._target)

    def _retyped(self) -> list[Value]:
        """A narrower input holds fewer numbers, and a narrower output lets its op round sooner."""
        ends = [*self._inputs, *(value for value in self._main.outputs if value.dtype.is_numeric)]
        wide = [v for v in ends if self._narrow(v).bits < v.dtype.bits]
        given = {v: ValueSet.of(self._narrow(v)) for v in wide if v in self._inputs}
        if needed := self._needed(given):
            return needed
        narrowed = {v: self._narrow(v) for v in wide if v not in given}
        for promised in ({}, given):
            for node, dtype, _ in self._forms(self._sets(promised), with_narrower=True):
                if narrowed.get(node.result) is dtype:
                    return [*promised, node.result]
        return []

    def _needed(self, given: Sets) -> list[Value]:
        """The first few of `given` that give as many new forms as all of them do."""

        def helped(sets: Sets) -> set[Node]:
            return {node for node, *_ in self._forms(self._sets(sets)) - self._known}

        most = helped(given)
        for value in list(given) if most else ():
            fewer = {other: values for other, values in given.items() if other != value}
            given = fewer if helped(fewer) == most else given
        return list(given) if most else []

    def _sets(self, given: Sets) -> Sets:
        sets = self._lifted.sets
        known = {v: sets[v] for v in sets if v.load or isinstance(v, Size) or v in self._inputs}
        return analyse(self._lifted.graphs, known | dict(given), lambda _: False)

    def _forms(
        self, sets: Sets, *, with_narrower: bool = False
    ) -> set[tuple[Node, object, object]]:
        """Each node with a dtype of its result, for every exact way in which the target runs it."""
        program, support, target = self._lifted.program, self._lifted.support, self._target
        cast = program.op("cast")
        assert cast
        search, forms = VariantSearch(support, sets, cast), set[tuple[Node, object, object]]()
        for node in self._nodes:
            if node.op.kind.role is Role.CAST:
                forms.update((node, middle, None) for middle in self._middles(node, sets))
                continue
            for signature, fidelity in search.of(node):
                is_exact = with_narrower or fidelity is not Fidelity.NARROWER
                if is_exact and support.permits(target, node.op, signature):
                    forms.add((node, signature.results[0], signature))
        return forms

    def _middles(self, cast: Node, sets: Sets) -> Iterator[DType]:
        source, end, support = cast.reads()[0], cast.result.dtype, self._lifted.support
        for middle in NUMERIC:
            steps = cast_signature(source.dtype, middle), cast_signature(middle, end)
            if all(support.permits(self._target, cast.op, step) for step in steps):
                mode = self._lifted.program.cast_mode
                if not changed_value(sets[source], source.dtype, [middle, end], mode):
                    yield middle

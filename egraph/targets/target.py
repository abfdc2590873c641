"""A target: which ops run in which dtypes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial, wraps
from typing import Annotated, Any, Concatenate, ParamSpec, Self, TypeVar, cast

from egraph.errors import InputError
from egraph.ir import DType, Op, Role, Signature
from egraph.targets.counterparts import counterparts, data_signature
from egraph.targets.names import row_name
from egraph.targets.rows import ANY, Pattern, Row, Verb, Verdict, data_position, labels
from egraph.targets.toml_tables import Names

#: Ops that only pass values on, and have no kernel on any target.
_STRUCTURAL = {("aten", "getitem"), ("tosa", "func.call")}
_OF_THE_RUNTIME = (
    "widens",
    "folds_constants",
    "fuses_quantized",
    "merges_casts",
    "moves_transposes",
)
_DTypes = Annotated[frozenset[DType], Names(DType.parse, frozenset, may_be_empty=True)]
_P = ParamSpec("_P")
_R = TypeVar("_R")


def _cached(method: Callable[Concatenate["Target", _P], _R]) -> cached_property[Callable[_P, _R]]:
    """Keep a method's results on its own target, so that no call compares two targets."""
    bind = wraps(method)(lambda target: cache(partial(method, target)))
    return cast(cached_property[Callable[_P, _R]], cached_property(bind))


@dataclass(frozen=True, repr=False)
class Target:
    """The last row that matches an op decides. `docs/targets.md` describes the fields.

    Each field is also a key of the target file, which is read and written by its annotation.

    >>> from egraph.targets import load
    >>> load("ascend-910b").with_kernel("add", "bf16").name
    'ascend-910b with add bf16'
    """

    name: str
    description: str = ""
    rows: tuple[Row, ...] = ()
    unlisted_ops: Verdict = Verdict.UNCHECKED
    unlisted_casts: Verdict = Verdict.UNCHECKED
    #: The key `stores`. None for every dtype.
    storable: Annotated[frozenset[DType] | None, Names(DType.parse, frozenset)] = None
    widens: _DTypes = frozenset()
    #: No op or value may have these, whatever the rows and the fallback say.
    lacks: _DTypes = frozenset()
    folds_constants: bool = False
    copies_outputs: bool = False
    fuses_quantized: bool = False
    merges_casts: bool = False
    moves_transposes: bool = False
    #: The real runtime on which `verify` can run its models, if there is one.
    runtime: str = ""
    #: The name or path of the target that runs what `rows` do not allow.
    fallback: str = ""
    #: Whether the runtime leaves an op on the host if it reads only sizes, though it has a kernel.
    shapes_on_host: bool = False
    #: What the device could have moved in the time that a copy to the host makes it wait.
    stall_bytes: int = 100_000_000
    #: Whether a matrix product or convolution of half floats rounds after every term.
    narrow_sums: bool = False
    #: Whether it runs ONNX Runtime's fused RMS norm on f16, and sums the squares in f32 there.
    has_rms_norm: bool = False
    #: The name or path of the cost model for it, if `traffic` is not.
    cost: str = ""
    #: The options with which Arm's Vela compiles for it, and so can judge a result.
    vela: Annotated[tuple[str, ...], Names(may_be_empty=True)] = ()
    #: The fallback, loaded. It is the one field that is no key.
    host: "Target | None" = None

    @_cached
    def judge(self, op: Op, signature: Signature) -> Verdict:
        """Whether the target runs `op` in these dtypes. Slots that are None match anything."""
        if not self.lacks.isdisjoint(signature.operands + signature.results):
            return Verdict.ILLEGAL
        # castopt never retypes these, so they are left to the runtime's own casts.
        if op.kind.role in (Role.FIXED, Role.OPAQUE) and self.runtime_widens(op, signature):
            return Verdict.UNCHECKED
        verdict = self._decide(op, signature)[0]
        if self.host is None or verdict is Verdict.LEGAL:
            return verdict
        on_host = self.host.judge(op, signature)
        return verdict if on_host is Verdict.ILLEGAL else on_host

    def stores(self, dtype: DType) -> bool:
        """Whether a constant, an input or an output may have this dtype."""
        if dtype in self.lacks:
            return False
        if self.storable is None or dtype is DType.OPAQUE or dtype in self.storable:
            return True
        return self.host is not None and self.host.stores(dtype)

    @cached_property
    def unstorable(self) -> frozenset[DType]:
        return frozenset(dtype for dtype in DType if not self.stores(dtype))

    @_cached
    def runtime_widens(self, op: Op, signature: Signature) -> bool:
        """Whether the op is illegal, but the runtime runs it in f32 between casts of its own."""
        if not self.lacks.isdisjoint(signature.operands + signature.results):
            return False
        if self.host:
            return not self.has_kernel(op, signature) and self.host.runtime_widens(op, signature)
        if self.widens.isdisjoint(signature.operands) or not op.admits(signature):
            return False
        # A deny row marks a kernel that the runtime picks though it does not work.
        if self._decide(op, signature) != (Verdict.ILLEGAL, None):
            return False
        operands, results = (
            tuple(DType.F32 if dtype in self.widens else dtype for dtype in side)
            for side in signature[:2]
        )
        return self._decide(op, Signature(operands, results))[0] is Verdict.LEGAL

    def runs(self, op: Op, signature: Signature) -> bool:
        """Whether the op has a kernel, is widened by the runtime, or cannot be judged."""
        is_illegal = self.judge(op, signature) is Verdict.ILLEGAL
        return not is_illegal or self.runtime_widens(op, signature)

    @cached_property
    def device(self) -> "Target | None":
        """This target without its fallback, or None if it has none."""
        return self.host and replace(self, fallback="", host=None, widens=frozenset())

    def with_fallback(self, name: str, host: "Target") -> Self:
        """One runtime drives both sides, so what it does to a graph on the host holds here too."""
        if host.host:
            raise InputError(f"{host.name} has a fallback of its own. Name {host.fallback!r}.")
        settings = {key: getattr(self, key) or getattr(host, key) for key in _OF_THE_RUNTIME}
        return replace(self, fallback=name, host=host, **settings)

    @_cached
    def has_kernel(self, op: Op, signature: Signature) -> bool:
        """Whether the target's own rows allow the op, and so the fallback is not needed."""
        return self._decide(op, signature)[0] is Verdict.LEGAL

    @_cached
    def host_memory(self, op: Op, signature: Signature) -> tuple[set[int], set[int]]:
        """Which operands and which results the kernel has in the host's memory."""
        rows = [r for r in self._notes(op, "in_host_memory") if r.verdict(op, signature, signature)]
        return {at for r in rows for at in r.operands}, {at for r in rows for at in r.results}

    def departures(self, op: Op, signature: Signature) -> list[Row]:
        """The `departs` rows that match this use of an op."""
        return [row for row in self._departure_rows(op) if row.verdict(op, signature, signature)]

    def has_departures(self, op: Op) -> bool:
        return bool(self._departure_rows(op))

    def accepted(self, op: Op) -> list[str]:
        """What the target runs `op` in: dtypes, or whole signatures where the dtypes are mixed."""
        dtypes: list[DType] = [dtype for dtype in DType if dtype not in {DType.OPAQUE, *self.lacks}]
        if op.kind.role is Role.CAST:
            return [text for source in dtypes for text in self._casts_from(op, source, dtypes)]
        sides = (self.device, self.host) if self.device and self.host else (self,)
        forms = (text for dtype in dtypes for side in sides for text in side._forms(op, dtype))
        return list(dict.fromkeys(forms))

    def alternatives(self, op: Op, signature: Signature, subject: str = "The target") -> str:
        """A sentence on what the target has in the place of an illegal use of `op`."""
        if op.kind.role is Role.CAST:
            source = signature.operands[0]
            accepted = [form for form in self.accepted(op) if form.startswith(f"{source} ")]
            if not accepted:
                return f"{subject} has no cast from {source}."
        else:
            accepted = self.accepted(op) or self.accepted(replace(op, allowed={}))
        if accepted:
            return f"{subject} accepts: {', '.join(accepted)}."
        rows = [row for row, is_own in (self.host or self)._rows_for(op) if is_own and row.allows]
        if earlier := [row.until for row in rows if row.until and row.until < op.version]:
            return f"{subject} has it up to opset {max(earlier)}, not at opset {op.version}."
        if later := [row.since for row in rows if row.since and row.since > op.version]:
            return f"{subject} has it from opset {min(later)}, not at opset {op.version}."
        return f"{subject} has no such op."

    def with_kernel(self, op: str | Op, dtypes: str | DType | Signature) -> Self:
        """This target with one more kernel, for a kind (`"add"`) or an op (`"onnx.Add"`).

        `dtypes` is the dtype of the op's data, or a whole signature such as `"i8 i8 -> i32"`.
        """
        name = row_name(op) if isinstance(op, str) else f"{op.dialect}.{op.name}"
        if isinstance(dtypes, Signature):
            sides = (" ".join(str(dtype or ANY) for dtype in side) for side in dtypes[:2])
            accumulator = str(dtypes.accumulator or "")
            row = Row("also_allow", (name,), (" -> ".join(sides),), accumulators=accumulator)
        elif "->" in str(dtypes):
            row = Row("also_allow", (name,), (str(dtypes),))
            row.patterns()  # Refuses a bad signature now, and not at its first use.
        else:
            row = Row("also_allow", (name,), dtypes=DType.parse(str(dtypes)).label)
        return replace(self, name=f"{self.name} with {name} {dtypes}", rows=(*self.rows, row))

    def with_cast(self, source: str | DType, result: str | DType) -> Self:
        """This target with one more cast."""
        return self.with_kernel("cast", f"{source} -> {result}")

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def __hash__(self) -> int:
        return hash(self.name)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _decide(self, op: Op, signature: Signature) -> tuple[Verdict, Row | None]:
        if op.dialect == "function" or (op.dialect, op.name) in _STRUCTURAL:
            return Verdict.LEGAL, None
        is_cast = op.kind.role is Role.CAST
        data = data_signature(op, signature)
        rows = self._rows_for(op)
        unsure = False
        for row, is_own in reversed(rows):
            if is_own and op.dialect == "onnx" and not row.covers_opset(op.version):
                continue
            verdict = row.verdict(op, signature, signature if is_own and not is_cast else data)
            if verdict is Verdict.UNCHECKED:
                unsure = True
            elif verdict is Verdict.LEGAL or (verdict and not unsure):
                return verdict, row
            elif verdict:
                return Verdict.UNCHECKED, None
        verdict = self.unlisted_casts if is_cast else self._default(rows)
        if is_cast and DType.OPAQUE in data.operands + data.results:
            unsure = True
        return Verdict.UNCHECKED if unsure and verdict is Verdict.ILLEGAL else verdict, None

    def _default(self, rows: list[tuple[Row, bool]]) -> Verdict:
        """What no row matches is illegal on an allow list, and legal on a deny list."""
        for row, _ in rows:
            if row.verb != "also_allow":
                return Verdict.ILLEGAL if row.allows else Verdict.LEGAL
        return self.unlisted_ops

    @_cached
    def _departure_rows(self, op: Op) -> list[Row]:
        # Even an op with a kernel may run on the host, as shape arithmetic or as it is folded.
        return self._notes(op, "departs") + (self.host._notes(op, "departs") if self.host else [])

    def _notes(self, op: Op, verb: Verb) -> list[Row]:
        """The rows with a verb that changes no verdict."""
        return [
            row
            for at in sorted(self._own_rows(op))
            if (row := self.rows[at]).verb == verb and _bears_on(row, op)
            if op.dialect != "onnx" or row.covers_opset(op.version)
        ]

    def _own_rows(self, op: Op) -> set[int]:
        return {*self._index[f"{op.dialect}.{op.name}"], *self._index[op.kind.name]}

    @_cached
    def _rows_for(self, op: Op) -> list[tuple[Row, bool]]:
        """The rows that bear on `op`, in order, each with whether it names the op or its kind."""
        own = self._own_rows(op)
        return [
            (row, at in own)
            for at in sorted(own.union(*(self._index[name] for name in counterparts(op))))
            if ((row := self.rows[at]).allows or row.verb == "deny") and _bears_on(row, op)
        ]

    def _casts_from(self, op: Op, source: DType, dtypes: list[DType]) -> list[str]:
        results = [
            result.label
            for result in dtypes
            if op.admits(signature := Signature((source,), (result,)))
            and self.judge(op, signature) is Verdict.LEGAL
        ]
        return [f"{source} -> {'|'.join(results)}"] if results else []

    def _forms(self, op: Op, dtype: DType) -> list[str]:
        """The legal signatures whose first data operand (or result, if it has none) is `dtype`."""
        at = data_position(op)
        probe = Signature((), (dtype,)) if at is None else Signature((*[None] * at, dtype), ())
        rows = self._rows_for(op)
        if not all(is_own for _, is_own in rows):
            probe = probe._replace(results=() if op.kind.role is Role.COMPARISON else (dtype,))
        if not op.admits(probe) or self.judge(op, probe) is not Verdict.LEGAL:
            return []
        forms = [
            _form(op, pattern, probe, dtype, row.accumulators)
            for row, is_own in rows
            if is_own and row.allows and row.covers_opset(op.version)
            for pattern in row.patterns()
            if pattern.fit(probe)
        ]
        return forms or [dtype.label]

    @cached_property
    def _index(self) -> dict[str, list[int]]:
        index = defaultdict(list)
        for at, row in enumerate(self.rows):
            for name in row.names:
                index[name].append(at)
        return index


def _bears_on(row: Row, op: Op) -> bool:
    return not row.only_as or op.kind.name in row.only_as or op.form in row.only_as


def _form(op: Op, pattern: Pattern, probe: Signature, dtype: DType, accumulators: str) -> str:
    """The dtype alone, unless the pattern restricts other slots further than the format does."""
    tied = [slot for slot, _ in pattern.pairs(probe)]
    sides: list[list[str]] = [[], []]
    is_plain = True
    variables = (op.operand_variables, op.result_variables)
    for words, slots, names in zip(sides, pattern, variables, strict=True):
        for slot, variable in zip(slots, names, strict=False):
            dtypes = frozenset([dtype]) if slot in tied else slot.dtypes
            words.append("|".join(labels(dtypes)) if dtypes else ANY)
            if dtypes and dtypes != {dtype} and variable:
                is_plain &= op.allowed.get(variable, frozenset(DType)) <= dtypes
    form = dtype.label if is_plain else " ".join([*sides[0], "->", *sides[1]])
    return f"{form} (accumulator {accumulators.replace(' ', '|')})" if accumulators else form

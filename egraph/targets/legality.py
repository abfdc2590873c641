"""What a target cannot run of a model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any

from egraph import formats
from egraph.errors import some
from egraph.files import PathLike
from egraph.ir import DType, Graph, Node, Op, Program, Role, Signature, Value, walk
from egraph.ir.catalogue import QDQ_KINDS
from egraph.ir.edit import gives_static_sizes, with_live_nodes
from egraph.targets import Target, Verdict, load, onnxruntime
from egraph.targets.placement import Home, Placement, place

_EXAMPLES = 3


@dataclass(frozen=True)
class OpGroup:
    """The nodes that use one op in the same dtypes."""

    op: Op
    signature: Signature
    count: int
    #: The names of the first few.
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Fallback(OpGroup):
    """Nodes that make the host work on tensors, with the copies that they cause."""

    to_host: int
    to_device: int
    #: Why, in a sentence.
    cause: str
    nodes: Sequence[Node] = field(repr=False)


@dataclass(frozen=True)
class ValueGroup:
    """The inputs, outputs or constants of one dtype."""

    #: `input`, `output` or `constant`.
    role: str
    dtype: DType
    count: int
    examples: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Legality:
    """No node is in two lists. The largest groups come first."""

    target: Target
    op_count: int
    #: The target cannot run these.
    illegal: list[OpGroup]
    #: These have no kernel, but the runtime runs them wider, between casts of its own.
    widened: list[OpGroup]
    #: The target says nothing about these.
    unchecked: list[OpGroup]
    #: The target cannot hold these.
    unstorable: list[ValueGroup]
    #: The model is ill-typed, and these changes would mend it. The rest judges the mended model.
    repairs: Sequence[str] = ()
    #: The inputs whose sizes the target's compiler needs fixed. Only `check` fills this in.
    open_inputs: Sequence[str] = ()
    #: Where a target with a fallback runs each node. Only `check` fills this in.
    placement: Placement = field(default_factory=Placement)

    @cached_property
    def fallbacks(self) -> list[Fallback]:
        """These may be `widened` or `unchecked` too."""
        return fallbacks(self.placement, self.target)

    @property
    def ok(self) -> bool:
        """Whether the model runs as it is, as far as the target can tell."""
        return not (self.illegal or self.unstorable or self.repairs or self.open_inputs)

    @property
    def advice_to_quantize(self) -> str:
        """Empty unless the model computes on floats, and the target holds none."""
        computes = any(
            group.op.kind.role is Role.ARITHMETIC
            and group.op.kind.name not in QDQ_KINDS
            and any(dtype and dtype.is_float for dtype in group.signature.results)
            for group in self.illegal
        )
        if not computes or any(self.target.stores(dtype) for dtype in DType if dtype.is_float):
            return ""
        return (
            f"This is a float model, and {self.target.name} runs only integers. Quantize it first, "
            "as with ExecuTorch's Arm quantizer or the TFLite converter: castopt does not."
        )

    def to_json(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`."""
        return {
            "target": self.target.name,
            "ok": self.ok,
            "ops": self.op_count,
            "illegal": [
                _op_json(group) | {"accepted": self.target.accepted(group.op)}
                for group in self.illegal
            ],
            "repairs": [*self.repairs],
            "open_inputs": [*self.open_inputs],
            "widened": [_op_json(group) for group in self.widened],
            "unchecked": [_op_json(group) for group in self.unchecked],
            "unstorable": [
                {
                    "role": g.role,
                    "dtype": g.dtype.label,
                    "count": g.count,
                    "examples": [*g.examples],
                }
                for g in self.unstorable
            ],
            "fallbacks": [
                _op_json(g)
                | {"to_host": g.to_host, "to_device": g.to_device, "cause": g.cause}
                | {"accepted": (self.target.device or self.target).accepted(g.op)}
                for g in self.fallbacks
            ],
            "copies": {
                "to_host": len(self.placement.to_host),
                "to_device": len(self.placement.to_device),
            },
        }

    def __str__(self) -> str:
        lines = [self._headline(), *filter(None, [self.advice_to_quantize])]
        lines += advice_to_fix_sizes(self.open_inputs)
        if self.repairs:
            lines += ["", "It is ill-typed. `castopt optimize` makes these repairs:"]
            lines += [f"  {repair}" for repair in self.repairs]
        if self.illegal:
            lines += ["", f"Illegal: {_ops(self.illegal)}."]
            for group, line in zip(self.illegal, _op_lines(self.illegal), strict=True):
                lines += [line, f"{'':9}{self.target.alternatives(group.op, group.signature)}"]
        if self.unstorable:
            lines += ["", "Of a dtype that the target cannot hold:"]
            lines += _columns([(g, g.role, g.dtype.label) for g in self.unstorable])
        if self.fallbacks:
            total = _copies(len(self.placement.to_host), len(self.placement.to_device))
            lines += ["", f"Falling back to the host: {_ops(self.fallbacks)}."]
            for each, line in zip(self.fallbacks, _op_lines(self.fallbacks), strict=True):
                copies = _copies(each.to_host, each.to_device).capitalize()
                lines += [line, f"{'':9}{copies}. {each.cause}"]
            lines += [f"With those for inputs and shape arithmetic, a run makes {total}."]
        if self.widened:
            lines += [
                "",
                f"No kernel: {_ops(self.widened)}. "
                "The runtime inserts casts of its own, and runs them in f32.",
                *_op_lines(self.widened),
            ]
        if self.unchecked:
            lines += [
                "",
                f"Unchecked: {_ops(self.unchecked)}. The target cannot judge them.",
                *_op_lines(self.unchecked),
            ]
        return "\n".join(lines)

    __repr__ = __str__

    def _headline(self) -> str:
        name, ops = self.target.name, _plural(self.op_count)
        if not self.ok:
            return f"{name} cannot run this model of {ops}."
        if self.fallbacks:
            return f"{name} runs this model of {ops}, but not all of it on the device."
        if self.widened:
            return f"{name} runs this model of {ops}, but only by inserting casts."
        if self.unchecked:
            return f"{name} rules out nothing in this model of {ops}."
        return f"{name} runs this model of {ops} as it is."


def check(model: object, target: PathLike | Target) -> Legality:
    """Judge every op of a model: a path, an ONNX model or an `ExportedProgram`."""
    loaded, program = load(target), formats.read(model, copy_weights=False)
    return replace(
        survey(program.graphs, loaded),
        repairs=program.repairs,
        open_inputs=open_inputs(program.graphs[0], loaded),
        placement=place(program.graphs, loaded),
    )


def open_inputs(graph: Graph, target: Target) -> list[str]:
    """Vela crashes on an open size, such as the batch that TFLite's converter leaves."""
    return [value.name for value in graph.inputs if target.vela and value.static_shape is None]


def advice_to_fix_sizes(inputs: Sequence[str]) -> Iterator[str]:
    if inputs:
        yield (
            f"Vela needs fixed sizes, and some are open in {some(inputs)}. Export the model "
            "with fixed ones, as with `batch_size=1` on a Keras input."
        )


def fallbacks(placement: Placement, target: Target) -> list[Fallback]:
    """The ops that fall back or need a copy to the host, those with the most such copies first.

    A copy to the host is put down to a reader that the device has in no dtype, or else its first.
    One from the host is put down to its producer.
    """
    device = target.device or target
    to_host = Counter(
        min(copy.readers, key=lambda node: bool(device.accepted(node.op)))
        for copy in placement.to_host
    )
    to_device = Counter(copy.producer for copy in placement.to_device)
    uses: dict[tuple[Op, Signature, bool], list[Node]] = defaultdict(list)
    for node, step in placement.steps.items():
        if to_host[node] or (step.runs is Home.HOST and target.runs(node.op, node.signature)):
            uses[node.op, node.signature, step.runs is Home.DEVICE].append(node)
    groups = [
        Fallback(
            op,
            signature,
            len(nodes),
            tuple(map(_name, nodes[:_EXAMPLES])),
            sum(to_host[node] for node in nodes),
            sum(to_device[node] for node in nodes),
            "Its kernel reads an operand on the host, and the device computes that operand."
            if has_kernel
            else device.alternatives(op, signature, "The device"),
            nodes,
        )
        for (op, signature, has_kernel), nodes in uses.items()
    ]
    return sorted(groups, key=lambda group: (-group.to_host, -group.count))


def default_target(program: Program) -> Target:
    """Where none is named: ONNX Runtime for a model that it may run, so that it still does after.

    Its optimizer can remove an op that it has no kernel for, but no arithmetic that is needed.
    """
    if (cast := program.op("cast")) and cast.dialect == "onnx":
        runtime = load(onnxruntime.NAME)
        live = [
            with_live_nodes(g, [*filterfalse(gives_static_sizes, g.nodes)]) for g in program.graphs
        ]
        kinds = {group.op.kind for group in survey(live, runtime).illegal}
        if all(kind.role is not Role.ARITHMETIC or kind.name in QDQ_KINDS for kind in kinds):
            return runtime
    return load("any")


def survey(graphs: Sequence[Graph], target: Target) -> Legality:
    """Judge every op of these graphs and of the bodies inside them."""
    uses: dict[tuple[Op, Signature], list[Node]] = defaultdict(list)
    for graph in walk(graphs):
        for node in graph.nodes:
            uses[node.op, node.signature].append(node)
    illegal: list[OpGroup] = []
    widened: list[OpGroup] = []
    unchecked: list[OpGroup] = []
    for (op, signature), nodes in sorted(uses.items(), key=lambda use: -len(use[1])):
        verdict = target.judge(op, signature)
        if verdict is Verdict.LEGAL:
            continue
        group = OpGroup(op, signature, len(nodes), tuple(map(_name, nodes[:_EXAMPLES])))
        if target.runtime_widens(op, signature):
            widened.append(group)
        else:
            (unchecked if verdict is Verdict.UNCHECKED else illegal).append(group)
    count = sum(map(len, uses.values()))
    return Legality(target, count, illegal, widened, unchecked, _unstorable(graphs, target))


def _unstorable(graphs: Sequence[Graph], target: Target) -> list[ValueGroup]:
    lacking = target.unstorable
    if not lacking:
        return []
    roles: dict[str, Iterable[Value | None]] = {
        "input": (value for graph in graphs for value in graph.inputs),
        "output": (value for graph in graphs for value in graph.outputs),
        "constant": (
            value
            for graph in walk(graphs)
            for node in graph.nodes
            for value in node.held_constants(lacking)
        ),
    }
    groups = []
    for role, values in roles.items():
        names = defaultdict(list)
        for value in dict.fromkeys(v for v in values if v and v.dtype in lacking):
            names[value.dtype].append(value.name)
        groups += [
            ValueGroup(role, dtype, len(found), tuple(found[:_EXAMPLES]))
            for dtype, found in names.items()
        ]
    return groups


def _name(node: Node) -> str:
    return node.name or next((value.name for value in node.results if value), node.op.name)


def _op_json(group: OpGroup) -> dict[str, Any]:
    operands, results, accumulator = group.signature
    return {
        "op": group.op.name,
        "dialect": group.op.dialect,
        "kind": group.op.kind.name,
        "operands": [dtype and dtype.label for dtype in operands],
        "results": [dtype and dtype.label for dtype in results],
        "accumulator": accumulator and accumulator.label,
        "count": group.count,
        "examples": [*group.examples],
    }


def _plural(count: int) -> str:
    return f"{count:,} op{'' if count == 1 else 's'}"


def _copies(to_host: int, to_device: int) -> str:
    return f"{to_host:,} cop{'y' if to_host == 1 else 'ies'} to the host and {to_device:,} from it"


def _ops(groups: Iterable[OpGroup]) -> str:
    return _plural(sum(group.count for group in groups))


def _op_lines(groups: Iterable[OpGroup]) -> list[str]:
    return _columns([(group, group.op.name, str(group.signature)) for group in groups])


def _columns(rows: Sequence[tuple[OpGroup | ValueGroup, str, str]]) -> list[str]:
    name_width = max(len(name) for _, name, _ in rows)
    # One op with a hundred operands must not push every line off the screen.
    dtypes_width = min(max(len(dtypes) for _, _, dtypes in rows), 32)
    return [
        f"{group.count:7,}  {name:{name_width}}  {dtypes:{dtypes_width}}  "
        f"{group.examples[0]!r}{', ...' if group.count > 1 else ''}"
        for group, name, dtypes in rows
    ]

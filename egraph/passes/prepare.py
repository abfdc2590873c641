"""Everything that is settled before saturation, as plain rewrites of the graphs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from egraph.ir import DType, Graph, Node, Program, Role, Value, walk
from egraph.ir.edit import between_casts, rewrite_graphs
from egraph.ir.sizes import Sizes
from egraph.numerics.analysis import analyse
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import half_floats, widened
from egraph.passes.captures import with_constant_captures
from egraph.passes.folding import ConstantFolder, is_small, with_static_sizes
from egraph.passes.interface import input_ranges, keep_values, retype_interface
from egraph.passes.levels import drop_roundings
from egraph.passes.lossy import LossyStep, lossy_form
from egraph.passes.options import Options
from egraph.targets import Target
from egraph.targets.support import Leaving, Support

#: An op with more operands stays outside the e-graph, where it would need rules of its own width.
MOST_OPERANDS = 128


@dataclass(frozen=True)
class Prepared:
    """The program whose bits the e-graph keeps, and how it came from the model."""

    program: Program
    graphs: Sequence[Graph]
    support: Support
    options: Options
    sizes: Sizes
    #: What the user says that the inputs hold.
    ranges: dict[Value, ValueSet]
    #: Each input or output that `--io-dtype` changed, with what it became.
    retyped: dict[Value, Value]
    dropped_roundings: int = 0
    #: The constants that had to be computed here, though their bits are not fixed.
    evaluated: list[str] = field(default_factory=list)
    lossy_steps: list[LossyStep] = field(default_factory=list)
    #: Whether `--precision` chose its roundings, so that the input is no longer an equal of it.
    is_lowered: bool = False

    def with_graphs(self, graphs: Sequence[Graph]) -> "Prepared":
        if list(graphs) == list(self.graphs):
            return self
        return replace(
            self, graphs=graphs, support=Support(self.support.targets, graphs, self.support.leaving)
        )

    def rewritten(self, rewrite: Callable[[Graph], Graph]) -> "Prepared":
        return self.with_graphs(rewrite_graphs(self.graphs, rewrite))

    def with_nodes(self, replacements: dict[Node, list[Node]]) -> "Prepared":
        def rewrite(graph: Graph) -> Graph:
            nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
            return replace(graph, nodes=nodes)

        return self.rewritten(rewrite) if replacements else self


def prepare(
    program: Program, targets: Sequence[Target], options: Options, sizes: Sizes
) -> Prepared:
    main, *functions = keep_values(program.graphs, options.keep) if options.keep else program.graphs
    retyped: dict[Value, Value] = {}
    if options.io_dtypes:
        main, retyped = retype_interface(program, main, options.io_dtypes)
    graphs = [main, *functions]
    ranges = input_ranges(main, options.ranges)
    support = Support(targets, graphs, options.leaving)
    prepared = Prepared(program, graphs, support, options, sizes, ranges, retyped)
    prepared = prepared.rewritten(lambda graph: with_static_sizes(program, graph, support))
    if prepared.support.lacking:
        # It has no answer to keep, though it may run once constants are folded.
        prepared.support.leaving &= ~Leaving.PATTERNS
    prepared = _fold(prepared)
    prepared = _widen_beforehand(prepared)
    if options.numerics.drops_roundings:
        graphs, dropped = drop_roundings(
            program, prepared.graphs, options.numerics, prepared.support, sizes
        )
        prepared = replace(prepared.with_graphs(graphs), dropped_roundings=dropped)
    return prepared


def with_lossy_steps(prepared: Prepared, culprits: Iterable[tuple[Node, Target]]) -> Prepared:
    """Take the least harmful step for each culprit that has one.

    Arithmetic goes first, and alone: once it is narrow, what moves its results may be exact.
    """
    program, support = prepared.program, prepared.support
    forms = {
        node: form
        for node, target in culprits
        if (form := lossy_form(program, node, support, target))
    }
    arithmetic = {
        node: form for node, form in forms.items() if node.op.kind.role is Role.ARITHMETIC
    }
    taken = arithmetic or forms
    if not taken:
        return prepared
    steps = [*prepared.lossy_steps, *(step for _, step in taken.values())]
    changed = prepared.with_nodes({node: nodes for node, (nodes, _) in taken.items()})
    return _fold(replace(changed, lossy_steps=steps))


def value_sets(prepared: Prepared, pinned: Collection[Node] = ()) -> dict[Value, ValueSet]:
    """Nothing is worked out for the sake of the `pinned` nodes, if the targets run them."""
    support = prepared.support
    targets = support.targets
    read_by_lacking = {
        value
        for node in prepared.support.lacking
        for value in node.operands
        if value and value.load and value.dtype.is_integer
    }

    def is_worth_reading(constant: Value) -> bool:
        is_stored = all(target.stores(constant.dtype) for target in targets)
        is_index = constant.dtype is DType.I64
        return is_small(constant) or is_index or not is_stored or constant in read_by_lacking

    # A cast up from a value that the runtime left unrounded gives more than its dtype held.
    unrounded = {n for n in support.left_to_runtime if not n.bodies and half_floats(n.reads())}
    unknown = unrounded | _unasked(prepared, pinned)
    return analyse(prepared.graphs, prepared.ranges, is_worth_reading, unknown)


def _unasked(prepared: Prepared, pinned: Collection[Node]) -> set[Node]:
    """The pinned nodes on whose operands' sets no other node's depend."""
    found: set[Node] = set()
    asked: set[Value | None] = set()
    for graph in walk(prepared.graphs if pinned else ()):
        for node in reversed(graph.nodes):
            is_idle = node in pinned and not node.bodies and asked.isdisjoint(node.results)
            if is_idle and not prepared.support.lacks(node):
                found.add(node)
            else:
                asked.update(node.operands, node.captures)
    return found


def _fold(prepared: Prepared) -> Prepared:
    evaluated = list(prepared.evaluated)

    def rewrite(graph: Graph) -> Graph:
        folder = ConstantFolder(prepared.program, graph, prepared.support)
        folded = folder.rewrite()
        evaluated.extend(folder.evaluated)
        return folded

    folded = replace(prepared.rewritten(rewrite), evaluated=evaluated)
    informed = folded.with_graphs(list(map(with_constant_captures, folded.graphs)))
    return folded if informed is folded else _fold(informed)


def _widen_beforehand(prepared: Prepared) -> Prepared:
    """In the e-graph a draw could be made twice, and no variant changes only the dtype of an
    op's statistics."""
    support = prepared.support
    signatures = {
        node: widened(node)
        for node, own in support.lacking.items()
        if node.op.kind.role is Role.RANDOM
        or len(node.operands) > MOST_OPERANDS
        or (own.accumulator is DType.BF16 and node.op.kind.name == "normalize")
    }
    return prepared.with_nodes(
        {
            node: between_casts(prepared.program, node, wide)[0]
            for node, wide in signatures.items()
            if any(support.may_replace(target, node, wide) for target in support.targets)
        }
    )

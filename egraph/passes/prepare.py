"""Everything that is settled before saturation, as plain rewrites of the graphs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from egraph.ir import DType, Graph, Node, Program, Role, Signature, Value
from egraph.ir.edit import between_casts, rewrite_graphs
from egraph.ir.sizes import Sizes
from egraph.numerics.analysis import analyse
from egraph.numerics.values import ValueSet
from egraph.numerics.variants import half_floats, widened
from egraph.options import Options
from egraph.passes.captures import with_constant_captures
from egraph.passes.folding import ConstantFolder, is_small, with_static_sizes
from egraph.passes.interface import input_ranges, keep_values, retype_interface
from egraph.passes.levels import drop_roundings
from egraph.passes.lossy import LossyStep, lossy_form
from egraph.saturation.decompositions import Decomposer
from egraph.saturation.lift import Lifted
from egraph.targets import Target
from egraph.targets.menu import Leaving, Menu


@dataclass(frozen=True)
class Prepared:
    """The program whose bits the e-graph keeps, and how it came from the model."""

    program: Program
    graphs: Sequence[Graph]
    menu: Menu
    #: What the user says that the inputs hold.
    ranges: dict[Value, ValueSet]
    #: Each input or output that `--io-dtype` changed, with what it became.
    retyped: dict[Value, Value]
    dropped_roundings: int = 0
    #: The constants that had to be computed here, though their bits are not fixed.
    evaluated: list[str] = field(default_factory=list)
    lossy_steps: list[LossyStep] = field(default_factory=list)

    def with_graphs(self, graphs: Sequence[Graph]) -> "Prepared":
        if list(graphs) == list(self.graphs):
            return self
        return replace(self, graphs=graphs, menu=Menu(self.menu.targets, graphs, self.menu.leaving))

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
    menu = Menu(targets, graphs, options.leaving)
    prepared = Prepared(program, graphs, menu, ranges, retyped)
    prepared = prepared.rewritten(lambda graph: with_static_sizes(program, graph, menu))
    if prepared.menu.lacking:
        # It has no answer to keep, though it may run once constants are folded.
        prepared.menu.leaving &= ~Leaving.PATTERNS
    prepared = _fold(prepared)
    prepared = _widen_beforehand(prepared)
    if options.numerics.drops_roundings:
        graphs, dropped = drop_roundings(
            program, prepared.graphs, options.numerics, prepared.menu, sizes
        )
        prepared = replace(prepared.with_graphs(graphs), dropped_roundings=dropped)
    return prepared


def with_lossy_steps(prepared: Prepared, culprits: Iterable[tuple[Node, Target]]) -> Prepared:
    """Take the least harmful step for each culprit that has one.

    Arithmetic goes first, and alone: once it is narrow, what moves its results may be exact.
    """
    program, menu = prepared.program, prepared.menu
    forms = {
        node: form for node, target in culprits if (form := lossy_form(program, node, menu, target))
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


def lift(prepared: Prepared) -> Lifted:
    program, graphs, menu = prepared.program, prepared.graphs, prepared.menu
    targets = menu.targets
    read_by_lacking = {
        value
        for node in prepared.menu.lacking
        for value in node.operands
        if value and value.load and value.dtype.is_integer
    }

    def is_worth_reading(constant: Value) -> bool:
        is_stored = all(target.stores(constant.dtype) for target in targets)
        return is_small(constant) or not is_stored or constant in read_by_lacking

    # A cast up from a value that the runtime left unrounded gives more than its dtype held.
    unrounded = {n for n in menu.left_to_runtime if not n.bodies and half_floats(n.reads())}
    sets = analyse(prepared.graphs, prepared.ranges, is_worth_reading, unrounded)
    if prepared.menu.lacking:
        graphs = rewrite_graphs(graphs, Decomposer(program, menu, sets).rewrite)
        if list(graphs) != list(prepared.graphs):
            menu = Menu(targets, graphs, menu.leaving, earlier=menu)
    return Lifted(program, graphs, sets, menu)


def _fold(prepared: Prepared) -> Prepared:
    evaluated = list(prepared.evaluated)

    def rewrite(graph: Graph) -> Graph:
        folder = ConstantFolder(prepared.program, graph, prepared.menu)
        folded = folder.rewrite()
        evaluated.extend(folder.evaluated)
        return folded

    folded = replace(prepared.rewritten(rewrite), evaluated=evaluated)
    informed = folded.with_graphs(list(map(with_constant_captures, folded.graphs)))
    return folded if informed is folded else _fold(informed)


def _widen_beforehand(prepared: Prepared) -> Prepared:
    """In the e-graph a draw could be made twice, and ops are told apart by their operands alone,
    not by further results or by the dtype of their statistics."""
    menu = prepared.menu
    signatures = {
        node: widened(node)
        for node, own in menu.lacking.items()
        if node.op.kind.role is Role.RANDOM
        or _only_results_widen(node, own)
        or (own.accumulator is DType.BF16 and node.op.kind.name == "normalize")
    }
    return prepared.with_nodes(
        {
            node: between_casts(prepared.program, node, wide)[0]
            for node, wide in signatures.items()
            if any(menu.may_replace(target, node, wide) for target in menu.targets)
        }
    )


def _only_results_widen(node: Node, own: Signature) -> bool:
    if len(own.results) < 2 or node.op.kind.role is not Role.ARITHMETIC:
        return False
    wide = widened(node)
    return wide.operands == own.operands and wide.results != own.results

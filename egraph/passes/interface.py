"""The options that name values of a model: `--keep`, `--io-dtype` and `--range`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from egraph.errors import InputError, did_you_mean
from egraph.ir import DType, Graph, Node, Program, Value, walk
from egraph.ir.edit import new_cast, rewrite_graphs
from egraph.ir.size_expressions import ANY_SIZE, Bounds
from egraph.ir.sizes import axis_name, input_dims, matching_dims
from egraph.numerics.extents import Size, extents_of
from egraph.numerics.values import ValueSet


def keep_values(graphs: Sequence[Graph], names: Collection[str]) -> list[Graph]:
    """Mark every value with one of these names as kept."""
    known = {value.name for graph in walk(graphs) for value in _values(graph)}
    wanted = dict.fromkeys(_unsigiled(name, known) for name in names)
    for name in wanted:
        if name not in known:
            raise InputError(
                f"--keep {name!r} names no value of the model.{did_you_mean(name, known)}"
            )

    def mark(graph: Graph) -> Graph:
        kept = [value for value in _values(graph) if value.name in wanted]
        return replace(graph, kept=[*graph.kept, *kept])

    return rewrite_graphs(graphs, mark)


def retype_interface(
    program: Program, graph: Graph, patterns: Mapping[str, DType]
) -> tuple[Graph, dict[Value, Value]]:
    """Give the inputs and outputs that match a pattern its dtype. Also maps old values to new."""
    ends = [*graph.inputs, *graph.outputs]
    wanted: dict[Value, DType] = {}
    for pattern, dtype in patterns.items():
        found = _of_dtype(pattern, ends) or _named(pattern, ends)
        if not found:
            hint = did_you_mean(pattern, (value.name for value in ends))
            raise InputError(f"--io-dtype {pattern!r} names no input or output of the model.{hint}")
        wanted |= dict.fromkeys(found, dtype)
    outer = {v: replace(v, dtype=d, load=None) for v, d in wanted.items() if d is not v.dtype}
    # The name goes to the retyped value, and the model computes on a nameless one.
    inner = {v: replace(v, name=f"{v.name}_{v.dtype}", source=None) for v in outer}

    def rewired(node: Node) -> Node:
        if inner.keys().isdisjoint([*node.reads(), *node.results]):
            return node
        return replace(
            node,
            operands=[value and inner.get(value, value) for value in node.operands],
            results=[value and inner.get(value, value) for value in node.results],
            captures=[inner.get(value, value) for value in node.captures],
        )

    inputs = set(graph.inputs)
    casts = {}
    for value, retyped in outer.items():
        sides = (retyped, inner[value]) if value in inputs else (inner[value], retyped)
        cast = casts[value] = new_cast(program, *sides, None)
        if not (all(side.dtype.is_numeric for side in sides) and cast.op.admits(cast.signature)):
            at_opset = f" at opset {cast.op.version}" if cast.op.version else ""
            raise InputError(
                f"--io-dtype cannot make {value.name!r} {retyped.dtype}: "
                f"no cast leads there from {value.dtype}{at_opset}."
            )
    for value in graph.kept:
        if value in outer:
            raise InputError(f"--keep and --io-dtype disagree on the dtype of {value.name!r}.")
    nodes = [
        *(cast for value, cast in casts.items() if value in inputs),
        *map(rewired, graph.nodes),
        *(cast for value, cast in casts.items() if value not in inputs),
    ]
    retyped_graph = replace(
        graph,
        inputs=[outer.get(value, value) for value in graph.inputs],
        nodes=nodes,
        outputs=[outer.get(value, value) for value in graph.outputs],
    )
    return retyped_graph, outer


def input_ranges(graph: Graph, ranges: Mapping[str, tuple[float, float]]) -> dict[Value, ValueSet]:
    """The set of each input, and of each input's `Size`, that a name or pattern matches."""
    sets = {}
    for pattern, (low, high) in ranges.items():
        for value in _bounded_by(graph, pattern):
            try:
                if isinstance(value, Size) and low < 0:
                    raise InputError("a size cannot be negative.")
                sets[value] = ValueSet.between(value.dtype, low, high)
            except InputError as error:
                raise InputError(f"--range {pattern!r}: {error}") from error
    return sets


def size_bounds(graph: Graph, ranges: Mapping[str, tuple[float, float]]) -> dict[str, Bounds]:
    """The bounds of each dimension that `ranges` matches."""
    sets = input_ranges(graph, {name: ranges[name] for name in ranges if _is_size(graph, name)})
    return {size.name: (int(values.low), int(values.high)) for size, values in sets.items()}


def promises(graph: Graph, ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    """What `ranges` says, in words, with the inputs' sizes that follow, such as `n + 1`."""
    sets, bounds = input_ranges(graph, ranges), size_bounds(graph, ranges)
    for value in graph.inputs:
        for dim, sizes in zip(value.shape or (), extents_of(value, sets) or (), strict=True):
            if isinstance(dim, str) and (sizes.low, sizes.high) != ANY_SIZE:
                bounds[dim] = int(sizes.low), int(sizes.high)
    on_values = [name for name in ranges if not _is_size(graph, name)]
    return [
        *("{!r} lies in {}:{}".format(name, *ranges[name]) for name in on_values),
        *(f"the size {name!r} lies in {low}:{high}" for name, (low, high) in bounds.items()),
    ]


def _is_size(graph: Graph, pattern: str) -> bool:
    return isinstance(_bounded_by(graph, pattern)[0], Size)


def _bounded_by(graph: Graph, pattern: str) -> Sequence[Value]:
    """What a `--range` is about. A name comes before a pattern, and then an input before a size."""
    inputs, dims = _named(pattern, graph.inputs), input_dims(graph.inputs)
    if inputs and (pattern not in dims or inputs[0].name == pattern):
        return inputs
    if sizes := matching_dims(pattern, dims):
        return list(map(Size, sizes))
    for value in graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if pattern == axis_name(value, axis) and size is not None:
                raise InputError(f"--range {pattern!r}: that size is not open. It is {size}.")
    hint = did_you_mean(pattern, [*(value.name for value in graph.inputs), *dims])
    raise InputError(f"--range {pattern!r} names no input, and no open size of an input.{hint}")


def _of_dtype(word: str, values: Sequence[Value]) -> list[Value]:
    """The values of the dtype that `word` names, unless it is the name of one of them."""
    try:
        dtype = DType.parse(word)
    except InputError:
        return []
    if any(value.name == word for value in values):
        return []
    if found := [value for value in values if value.dtype is dtype]:
        return found
    raise InputError(f"--io-dtype {word!r}: no input or output of the model is {dtype}.")


def _named(pattern: str, values: Sequence[Value]) -> list[Value]:
    pattern = _unsigiled(pattern, {value.name for value in values})
    # A name may hold brackets or stars, so an exact match comes first.
    found = [value for value in values if value.name == pattern]
    return found or [value for value in values if fnmatchcase(value.name, pattern)]


def _unsigiled(name: str, known: Collection[str]) -> str:
    """MLIR writes `%` before a name, and so may the user."""
    return name if name in known else name.removeprefix("%")


def _values(graph: Graph) -> list[Value]:
    used = (value for node in graph.nodes for value in (*node.operands, *node.results) if value)
    return list(dict.fromkeys([*graph.inputs, *used, *graph.outputs]))

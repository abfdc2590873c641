"""A pass for ExecuTorch's Arm backend, in the place of its `InsertDataLayoutCastsPass`.

Both run layout ops in a dtype that the TOSA profile has. This one never changes a value.
"""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import ClassVar

from executorch.backends.arm._passes import ArmPass, InsertDataLayoutCastsPass
from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_before
from executorch.backends.arm.tosa.mapping import TosaSpecialDtype
from executorch.backends.arm.tosa.specification import get_context_spec
from executorch.backends.transforms.utils import create_constant_placeholder
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

import egraph
from egraph import targets
from egraph.errors import InputError
from egraph.files import PathLike
from egraph.formats.torch.base import FxProgram
from egraph.formats.torch.calls import val
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.meaning import CAST, Call, opaque, understand
from egraph.formats.torch.reader import Reader
from egraph.formats.torch.table import row_of
from egraph.formats.torch.tensors import dtype_of
from egraph.formats.torch.writer import Writer
from egraph.ir import Graph, Signature
from egraph.ir.dtypes import TOSA_CAST
from egraph.targets import Target, Verdict

_KINDS = {"cast", "concat", "pad", "reshape", "reverse", "slice", "tile", "transpose"}
_KEEP_EVERY_ELEMENT = (
    ops.edge.aten.view_copy.default,
    ops.edge.aten.permute_copy.default,
    ops.edge.aten.repeat.default,
)


def enable() -> None:
    """Run `LayoutCastsPass` in every Arm pipeline that starts after this call."""
    register_pass_insertions_before(InsertDataLayoutCastsPass, [LayoutCastsPass()])


class LayoutCastsPass(ArmPass):  # type: ignore[misc]
    """Legalizes the layout ops of a graph for the active TOSA specification."""

    _passes_required_after: ClassVar[set[type[ExportPass]]] = set()

    def __init__(self, exported_program: ExportedProgram | None = None) -> None:
        super().__init__()
        #: Takes the new constants. The pass manager sets it for as long as the pass runs.
        self.exported_program = exported_program

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        # The partitioner has already ruled on the dtypes of inputs and outputs.
        target = replace(targets.load(str(get_context_spec())), storable=None)
        partition = _Partition(graph_module, self.exported_program, target)
        nodes = partition.graphs[0].nodes
        if all(target.judge(node.op, node.signature) is not Verdict.ILLEGAL for node in nodes):
            return PassResult(graph_module, False)
        return PassResult(egraph.optimize(partition, target, ranges=partition.ranges).model, True)


class _LayoutReader(Reader):
    """Understands layout ops and casts alone, and lets only their dtypes change.

    Other passes have placed each permute with care, and have left quantization parameters in
    `meta` that a node must keep.
    """

    # Each body goes through the pipeline by itself.
    with_bodies = ()

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def meaning(self, node: fx.Node) -> Call:
        row = row_of(node)
        if row is None or row.kind.name not in _KINDS or TosaSpecialDtype.meta_key() in node.meta:
            return opaque(node)
        call = understand(node, with_attributes=False)
        given = [operand.given for operand in call.operands]
        dtypes = tuple(None if operand is None else dtype_of(val(operand)) for operand in given)
        signature = Signature(dtypes, (dtype_of(val(node)),))
        is_legal = self._target.judge(call.op, signature) is Verdict.LEGAL
        if is_legal and (node.meta.get("input_qparams") or node.meta.get("output_qparams")):
            return opaque(node)
        if call.op is not CAST:
            return replace(call, fingerprint=node.name)
        # A cast that the profile lacks is for the partitioner to refuse, or a later pass to lower.
        return replace(call, attributes={"mode": TOSA_CAST}) if is_legal else opaque(node)


def _index_ranges(module: fx.GraphModule) -> dict[str, tuple[int, int]]:
    """The bounds of each tensor whose every element becomes an index of a gather, by its name.

    TOSA defines no gather with an index outside its table.
    """
    ranges = {}
    for gather in module.graph.nodes:
        if gather.target == ops.backend.tosa.GATHER.default:
            table, indices = gather.args
            while indices.target in _KEEP_EVERY_ELEMENT:
                indices = indices.args[0]
            if isinstance(rows := val(table).shape[1], int):
                ranges[indices.name] = 0, rows - 1
    return ranges


class _Partition(FxProgram):
    """A graph on its way through the Arm pipeline, where calls mean what they lower to."""

    cast_mode = TOSA_CAST

    def __init__(self, module: fx.GraphModule, owner: ExportedProgram | None, target: Target):
        self.label = "the partition"
        self.ranges = _index_ranges(module)
        graph = _LayoutReader(target).read(module)
        # Only inputs can have a range, and to the layout ops an opaque result is as good as one.
        indices = [node.result for node in graph.nodes if node.result.name in self.ranges]
        self.graphs = [replace(graph, inputs=[*graph.inputs, *indices])]
        self._owner = owner
        # Splitting an i32 takes constants, and the body of a branch or a loop can gain none.
        intdiv = None if owner is None else "tosa.INTDIV.default"
        edge = Dialect.of("EDGE", module.graph)
        self._dialect = replace(
            edge,
            namespaces=SimpleNamespace(
                aten=ops.edge.aten, dim_order_ops=ops.edge.dim_order_ops, tosa=ops.backend.tosa
            ),
            renamed={**edge.renamed, "div.Tensor_mode": intdiv},
            has_strides=False,
        )

    def build(self, graphs: Sequence[Graph]) -> fx.GraphModule:
        writer = Writer(self._dialect, graphs[0])
        graph = writer.graph
        for draft, data in writer.constants.items():
            with graph.inserting_before(next(iter(graph.nodes))):
                kind = InputKind.CONSTANT_TENSOR
                final = create_constant_placeholder(self._owner, graph, f"{draft}_", kind, data)
            draft.replace_all_uses_with(final)
            graph.erase_node(draft)
        return writer.module()

    def save(self, graphs: Sequence[Graph], path: PathLike) -> None:
        raise InputError(f"{path}: a partition has no file format. ExecuTorch saves the whole.")

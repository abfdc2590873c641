"""A `torch.export.ExportedProgram` as a `Program`."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, TensorArgument
from torch.export.pt2_archive._package import load_pt2
from torch.utils._pytree import tree_flatten, tree_unflatten

from egraph.errors import InputError
from egraph.files import PathLike, replacing
from egraph.formats.torch.base import FxProgram
from egraph.formats.torch.calls import copy_module, is_tensor, val
from egraph.formats.torch.dialect import Dialect
from egraph.formats.torch.reader import STATE, Reader, make_explicit
from egraph.formats.torch.tensors import dtype_of, to_array
from egraph.formats.torch.writer import Writer
from egraph.ir import DType, Graph, Node, NotEvaluableError
from egraph.ir.dtypes import TORCH_CAST
from egraph.ir.graph import Array


class TorchProgram(FxProgram):
    cast_mode = TORCH_CAST
    views_alias = True

    def __init__(
        self, exported: ExportedProgram, label: str, extra_files: Mapping[str, Any] | None = None
    ) -> None:
        self.label = label
        self._exported = exported
        self._extra_files = dict(extra_files or {})
        self._dialect = Dialect.of(exported.dialect, exported.graph)
        specs = exported.graph_signature.input_specs
        held = {**exported.graph_module.state_dict(), **exported.constants, **exported.state_dict}
        self._state = {spec.arg.name: held[spec.target] for spec in specs if spec.target}
        constants = {spec.arg.name for spec in specs if spec.kind is InputKind.CONSTANT_TENSOR}
        module, pinned = make_explicit(exported.graph_module, self._dialect.targets["cast"])
        self._calls = [entry.signature for entry in exported.module_call_graph if entry.signature]
        #: The names that `preserve_module_call_signature` promised to keep.
        self._kept = {given.name for call in self._calls for given in (*call.inputs, *call.outputs)}
        written = {spec.target for spec in exported.graph_signature.output_specs if spec.target}
        mutated = {spec.arg.name for spec in specs if spec.target in written}
        self.graphs = [Reader(pinned).read(module, self._state, constants, self._kept, mutated)]

    def build(self, graphs: Sequence[Graph]) -> ExportedProgram:
        original = self._exported
        signature = copy.deepcopy(original.graph_signature)
        state, constants = dict(original.state_dict), dict(original.constants)
        if graphs[0] is self.graphs[0]:
            module = copy_module(original.graph_module)
        else:
            module = self._write(graphs[0], signature, state, constants)
        # Passes rename the arguments of module calls in place, but never change their tree specs.
        shared = {id(spec): spec for call in self._calls for spec in (call.in_spec, call.out_spec)}
        built = ExportedProgram(
            module,
            module.graph,
            signature,
            state,
            dict(original.range_constraints),
            copy.deepcopy(original.module_call_graph, shared),
            _example_inputs(original, module.graph, signature),
            constants,
            verifiers=original.verifiers,
        )
        # A loaded program has its guards as text only.
        built._guards_code = original._guards_code
        return built

    def _write(
        self,
        main: Graph,
        signature: ExportGraphSignature,
        state: dict[str, Any],
        constants: dict[str, Any],
    ) -> fx.GraphModule:
        """The module for `main`. Brings the other parts of the program up to date."""
        writer = Writer(self._dialect, main)
        graph = writer.graph
        specs = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=False))
        # A parameter whose node is gone has become a constant.
        staying = {*self._kept, *(node.name for node in main.nodes if node.op is STATE)}
        is_constant = {node: spec.kind is InputKind.CONSTANT_TENSOR for node, spec in specs.items()}
        for node, spec in specs.items():
            may_go = node.name not in (self._kept if is_constant[node] else staying)
            if spec.target and may_go and not node.users:
                graph.erase_node(node)
                (constants if spec.target in constants else state).pop(spec.target, None)
        first_input = next((n for n, s in specs.items() if s.kind is InputKind.USER_INPUT), None)
        attributes = {str(spec.target).partition(".")[0] for spec in specs.values()}
        for node, data in writer.constants.items():
            target = node.name
            while target in attributes or target in constants:
                target += "_"
            specs[node] = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), target)
            constants[target] = data
            if first_input:
                first_input.prepend(node)
        signature.input_specs = [specs[node] for node in graph.find_nodes(op="placeholder")]
        outputs: Any = graph.output_node().args[0]
        for output, node in zip(signature.output_specs, outputs, strict=True):
            if not isinstance(output.arg, ConstantArgument):
                output.arg = replace(output.arg, name=node.name)
        return writer.module()

    def save(self, graphs: Sequence[Graph], path: PathLike) -> None:
        built = self.build(graphs)
        if built.dialect == "EDGE":
            raise InputError(
                f"{path}: PyTorch cannot save the Edge dialect. Hand `result.model` to ExecuTorch."
            )
        with replacing(path) as file:
            torch.export.save(built, file, extra_files=self._extra_files)

    def evaluate(self, node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        if node.op is not STATE:
            return super().evaluate(node, operands)
        held = self._state[node.name]
        if dtype_of(held) is DType.OPAQUE or held.is_meta:
            raise NotEvaluableError(f"{node.name} is not a plain tensor with elements.")
        return [to_array(held)]


def load(path: Path) -> TorchProgram:
    """Read a `.pt2` file with PyTorch's own loader, which runs any code that is pickled in it."""
    try:
        with path.open("rb") as file:
            contents = load_pt2(file)
    except Exception as error:
        # The loader unzips, parses, unpickles and looks up ops, and each step has its own errors.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"{path}: PyTorch {torch.__version__} cannot load this file: {cause}. "
            "Save it again with this release's torch.export.save, or, if it has custom ops, "
            "import them and call egraph.optimize."
        ) from error
    if list(contents.exported_programs) != ["model"] or contents.aoti_runners:
        raise InputError(
            f"{path}: castopt reads archives that hold one exported program and nothing compiled. "
            "Save the program alone, with torch.export.save."
        )
    return TorchProgram(contents.exported_programs["model"], str(path), contents.extra_files)


def _example_inputs(original: ExportedProgram, graph: fx.Graph, new: ExportGraphSignature) -> Any:
    """The program's example inputs, in the dtypes that its inputs have now."""
    if original.example_inputs is None:
        return None
    examples, structure = tree_flatten(original.example_inputs)
    specs = zip(graph.find_nodes(op="placeholder"), new.input_specs, strict=True)
    inputs = [node for node, spec in specs if spec.kind is InputKind.USER_INPUT]
    retyped = [
        example.to(val(node).dtype) if is_tensor(node) and is_tensor(example) else example
        for example, node in zip(examples, inputs, strict=True)
    ]
    return tree_unflatten(retyped, structure)

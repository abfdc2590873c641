"""Writes graphs as a model. What did not change is copied from the model that was read."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import FunctionProto, ModelProto

from egraph.formats.onnx.graph_writer import GraphWriter, WriteContext
from egraph.formats.onnx.naming import FreshNames
from egraph.formats.onnx.protos import FunctionKey, domain_of, function_key, without
from egraph.formats.onnx.sources import GraphSource
from egraph.formats.onnx.weights import Weights
from egraph.ir import Graph, walk


class ModelWriter:
    """Writes one model. Its large new constants are left in `weights.held`."""

    def __init__(
        self, model: ModelProto, graphs: Sequence[Graph], opset: int, weights: Weights
    ) -> None:
        self._original = model
        self._main = graphs[0]
        self._graphs = {graph.source: graph for graph in graphs}
        self._opset = opset
        self._weights = weights
        self._function_names = FreshNames({function.name for function in model.functions})
        self._function_imports: dict[str, int] = {}
        self._callees: dict[GraphSource, str] = {}
        #: For each function, the distinct bodies that its calls ended up with, by their bytes.
        self._versions: dict[FunctionKey, dict[bytes, FunctionProto]] = {}

    def write(self) -> ModelProto:
        model = without(self._original, "graph", "functions")
        context = self._context(self._graphs.values())
        GraphWriter(self._main, context).write_graph(model.graph)
        for function in self._original.functions:
            versions = self._versions.get(function_key(function))
            model.functions.extend(versions.values() if versions else [function])
        _import_opsets(model, self._function_imports | context.imports)
        return model

    def _context(self, graphs: Iterable[Graph]) -> WriteContext:
        fresh = FreshNames({name for graph in walk(graphs) for name in graph.source.values})
        ir_version = self._original.ir_version
        return WriteContext(self._weights, ir_version, self._opset, fresh, self._callee, {})

    def _callee(self, source: GraphSource) -> str:
        """Write the function that a call needs, and give its name."""
        if source not in self._callees:
            original = source.proto
            assert isinstance(original, FunctionProto)
            function = without(original, "node", "input", "output", "value_info")
            # Names of its own, so that two calls that are rewritten alike come out the same.
            context = self._context([self._graphs[source]])._replace(in_function=True)
            GraphWriter(self._graphs[source], context).write_function(function)
            _import_opsets(function, context.imports)
            self._function_imports |= context.imports
            versions = self._versions.setdefault(function_key(function), {})
            version = versions.setdefault(function.SerializeToString(), function)
            if version is function and len(versions) > 1:
                function.name = self._function_names.like(function.name)
            self._callees[source] = version.name
        return self._callees[source]


def _import_opsets(proto: ModelProto | FunctionProto, opsets: Mapping[str, int]) -> None:
    entries = {domain_of(entry.domain): entry for entry in proto.opset_import}
    for domain, version in opsets.items():
        (entries.get(domain) or proto.opset_import.add(domain=domain)).version = version

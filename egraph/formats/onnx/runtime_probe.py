"""Prints the installed ONNX Runtime's table as JSON. Redirect it to refresh the snapshot."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, product
from typing import Any, NamedTuple

import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi import _pybind_state as runtime

from egraph.errors import InputError
from egraph.formats.onnx.runtime_table import Kernel, Table, Variables, qualified_name
from egraph.ir import DType

_OPEN_ENDED = 2**31 - 1
_SPELLINGS = {"float": "f32", "double": "f64", "complex64": "c64", "complex128": "c128"}

#: For each type variable of a schema, the types that it takes, spelled as in `tensor(float)`.
Binding = dict[str, frozenset[str]]


class Use(NamedTuple):
    """A node of a function body, with the types of its operands and results where known."""

    name: str
    operands: tuple[str | None, ...]
    results: tuple[str | None, ...]


class Probe:
    def __init__(self) -> None:
        self.schemas: dict[str, list[Any]] = defaultdict(list)
        for schema in sorted(runtime.get_all_operator_schema(), key=lambda s: s.since_version):
            self.schemas[qualified_name(schema.domain, schema.name)].append(schema)
        self.kernels: dict[str, list[Any]] = defaultdict(list)
        for kernel in runtime.get_all_opkernel_def():
            if kernel.provider == "CPUExecutionProvider":
                self.kernels[qualified_name(kernel.domain, kernel.op_name)].append(kernel)
        self.newest_opset = max(history[-1].since_version for history in self.schemas.values())
        self.registered = cache(self._registered)
        self.bindings = cache(self._bindings)
        self.runs = cache(self._runs)

    def table(self) -> Table:
        names = sorted(self.schemas)
        return {
            "version": onnxruntime.__version__,
            "kernels": {name: list(self._rows(name)) for name in names},
            "contrib_schemas": {
                name: [_contrib_schema(schema) for schema in history]
                for name in names
                if not onnx.defs.has((history := self.schemas[name])[0].name, history[0].domain)
            },
        }

    def _rows(self, name: str) -> Iterator[Kernel]:
        opsets = range(self.schemas[name][0].since_version, self.newest_opset + 1)
        for (schema, bindings), same in groupby(
            opsets, lambda opset: (self._schema(name, opset), self.bindings(name, opset))
        ):
            run = list(same)
            until = None if run[-1] == self.newest_opset else run[-1]
            for binding in bindings:
                yield (run[0], until, *_signature(schema, binding))

    def _schema(self, name: str, opset: int) -> Any:
        return next((s for s in self.schemas[name][::-1] if s.since_version <= opset), None)

    def _bindings(self, name: str, opset: int) -> list[Binding]:
        """The types that an op runs in: by a kernel, or else by its function body."""
        schema = self._schema(name, opset)
        if schema is None:
            return []
        if name == "CastLike":
            return self.bindings("Cast", opset)
        registered = self.registered(name, schema)
        expanded = [
            _allowed(schema) | {variable: frozenset([type_]) for variable, type_ in choice.items()}
            for choice in _choices(schema, opset)
            if not any(all(choice[v] in binding[v] for v in choice) for binding in registered)
            and (body := _body(name, _function_version(name, opset), tuple(choice.items())))
            and all(self.runs(use, opset) for use in body)
        ]
        return _merged(registered + expanded) if expanded else registered

    def _registered(self, name: str, schema: Any) -> list[Binding]:
        # A kernel may constrain a parameter by its name, and not by its type variable.
        variables = {p.name: p.typeStr for p in (*schema.inputs, *schema.outputs)}
        bindings = []
        for kernel in self.kernels[name]:
            first, last = kernel.version_range
            if first == schema.since_version or first < schema.since_version <= last < _OPEN_ENDED:
                binding = _allowed(schema)
                for key, types in kernel.type_constraints.items():
                    variable = key if key in binding else variables.get(key, key)
                    if variable in binding:
                        binding[variable] &= set(types)
                if all(binding.values()):
                    bindings.append(binding)
        return _merged(bindings)

    def _runs(self, use: Use, opset: int) -> bool:
        if use.name == "Constant":
            return True
        schema = self._schema(use.name, opset)
        return any(
            all(
                type_ is None or type_ in binding.get(variable, (variable,))
                for parameters, types in ((schema.inputs, use[1]), (schema.outputs, use[2]))
                for position, type_ in enumerate(types)
                for variable in [parameters[min(position, len(parameters) - 1)].typeStr]
            )
            for binding in self.bindings(use.name, opset)
        )


@cache
def _function_version(name: str, opset: int) -> tuple[int, int] | None:
    """The versions of the op's schema and of the body that a model of this opset expands to."""
    if not onnx.defs.has(name, opset):
        return None
    schema: Any = onnx.defs.get_schema(name, opset)
    versions = schema.function_opset_versions + schema.context_dependent_function_opset_versions
    usable = [version for version in versions if version <= opset]
    return (schema.since_version, max(usable)) if usable else None


def _choices(schema: Any, opset: int) -> Iterator[dict[str, str]]:
    """Each way to type the required operands of an op that has a function body."""
    if schema.domain or not _function_version(schema.name, opset):
        return
    required = {p.typeStr for p in schema.inputs if p.option.name != "Optional"}
    allowed = {v: sorted(types) for v, types in _allowed(schema).items() if v in required}
    for types in product(*allowed.values()):
        yield dict(zip(allowed, types, strict=True))


@cache
def _body(name: str, versions: tuple[int, int], choice: tuple[tuple[str, str], ...]) -> set[Use]:
    """The nodes of a function body for these types. Empty if ONNX cannot build one."""
    schema: Any = onnx.defs.get_schema(name, versions[0])
    parameters = [p for p in schema.inputs if p.option.name != "Optional"]
    spellings = [dict(choice).get(p.type_str, p.type_str) for p in parameters]
    if not all(spelling.startswith("tensor") for spelling in spellings):
        return set()
    types = [
        helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(s[7:-1].upper()), [None] * 4)
        for s in spellings
    ]
    call = helper.make_node(name, [p.name for p in parameters], [schema.outputs[0].name])
    call.attribute.extend(_attributes(schema))
    if versions[1] in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(versions[1])
    else:
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                versions[1], call.SerializeToString(), [t.SerializeToString() for t in types]
            )
        except (ValueError, RuntimeError):
            return set()
    return _typed_uses(onnx.FunctionProto.FromString(body), types, call.attribute)


def _attributes(schema: Any) -> Iterator[onnx.AttributeProto]:
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            yield attribute.default_value
        elif attribute.required and attribute.type.name == "INT":
            yield helper.make_attribute(name, 1)


def _typed_uses(
    function: onnx.FunctionProto,
    types: Sequence[onnx.TypeProto],
    attributes: Iterable[onnx.AttributeProto],
) -> set[Use]:
    given = {attribute.name: attribute for attribute in attributes}
    for node in function.node:
        for attribute in node.attribute:
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
    inputs = [helper.make_value_info(*pair) for pair in zip(function.input, types, strict=False)]
    for value in inputs:
        value.type.tensor_type.ClearField("shape")
    model = helper.make_model(
        helper.make_graph(function.node, function.name, inputs, []),
        opset_imports=function.opset_import,
    )
    graph = onnx.shape_inference.infer_shapes(model).graph
    known = {
        value.name: f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"
        for value in (*graph.input, *graph.value_info)
        if (element := value.type.tensor_type.elem_type)
    }
    return {
        Use(node.op_type, tuple(map(known.get, node.input)), tuple(map(known.get, node.output)))
        for node in graph.node
    }


@cache
def _constraints(schema: Any) -> Binding:
    return {c.type_param_str: frozenset(c.allowed_type_strs) for c in schema.type_constraints}


def _allowed(schema: Any) -> Binding:
    return dict(_constraints(schema))


def _merged(bindings: Iterable[Binding]) -> list[Binding]:
    """The same signatures in fewer bindings: two that differ in one variable are one."""
    merged: list[Binding] = []
    for binding in sorted(bindings, key=lambda b: [sorted(types) for types in b.values()]):
        for index, other in enumerate(merged):
            if sum(binding[variable] != other[variable] for variable in binding) <= 1:
                merged[index] = {v: binding[v] | other[v] for v in binding}
                break
        else:
            merged.append(binding)
    return merged


@cache
def _dtype(type_: str) -> DType:
    element = type_.removeprefix("tensor(").removesuffix(")")
    try:
        return DType.parse(_SPELLINGS.get(element, element))
    except InputError:
        return DType.OPAQUE


def _labels(types: Iterable[str], separator: str = " ") -> str:
    dtypes = set(map(_dtype, types))
    return separator.join(dtype.label for dtype in DType if dtype in dtypes)


def _variable(parameter: Any, binding: Binding) -> str:
    """The variable that ties the parameter to others, or "" if there is none."""
    return parameter.typeStr if parameter.typeStr in binding and parameter.isHomogeneous else ""


def _signature(schema: Any, binding: Binding) -> tuple[str, Variables]:
    sides = [
        [_variable(p, binding) or _labels(binding.get(p.typeStr, [p.typeStr]), "|") for p in side]
        for side in (schema.inputs, schema.outputs)
    ]
    slots = [*sides[0], "->", *sides[1]]
    return " ".join(slots), {v: _labels(types) for v, types in binding.items() if v in slots}


def _contrib_schema(schema: Any) -> tuple[int, list[str], list[str], Variables]:
    allowed = _allowed(schema)
    return (
        schema.since_version,
        [_variable(parameter, allowed) for parameter in schema.inputs],
        [_variable(parameter, allowed) for parameter in schema.outputs],
        {variable: _labels(types) for variable, types in allowed.items()},
    )


if __name__ == "__main__":
    # One op a line, so that a new snapshot gives a readable diff.
    print(json.dumps(Probe().table()).replace(']], "', ']],\n"'))

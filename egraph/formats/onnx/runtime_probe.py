"""Prints the installed ONNX Runtime's table as JSON. Redirect it to refresh the snapshot."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import groupby
from typing import Any

import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi import _pybind_state as runtime

from egraph.errors import InputError
from egraph.formats.onnx.runtime_table import Kernel, Table, Variables, qualified_name
from egraph.ir import DType

OPEN_ENDED = 2**31 - 1
_DTYPE_NAMES = {"float": "f32", "double": "f64", "complex64": "c64", "complex128": "c128"}
#: The runtime does not say which of its own ops have a function body.
_CONTRIB_FUNCTIONS = ("com.microsoft.Gelu", "com.microsoft.FastGelu", "com.microsoft.QuickGelu")

#: For each type variable of a schema, the types that it takes, written as in `tensor(float)`.
Binding = dict[str, frozenset[str]]


class Probe:
    def __init__(self, kernels: Iterable[Any] | None = None) -> None:
        """`kernels` are another provider's, in the place of the CPU's."""
        self.schemas: dict[str, list[Any]] = defaultdict(list)
        for schema in sorted(runtime.get_all_operator_schema(), key=lambda s: s.since_version):
            self.schemas[qualified_name(schema.domain, schema.name)].append(schema)
        self._kernels: dict[str, list[Any]] = defaultdict(list)
        if kernels is None:
            every = runtime.get_all_opkernel_def()
            kernels = [kernel for kernel in every if kernel.provider == "CPUExecutionProvider"]
        for kernel in kernels:
            self._kernels[qualified_name(kernel.domain, kernel.op_name)].append(kernel)
        # Casts by another name have the kernels of a cast.
        self._kernels["CastLike"] = self._kernels["Cast"]
        newest = max(history[-1].since_version for history in self.schemas.values())
        identity = self.schemas["Identity"][0]
        self.newest_opset = next(
            opset
            for opset in range(newest, 0, -1)
            if _loads(identity, {"T": "tensor(float)"}, opset)
        )

    def table(self) -> Table:
        histories = sorted(self.schemas.items())
        return {
            "version": onnxruntime.__version__,
            "kernels": {name: self._rows(name) for name, _ in histories},
            "contrib_schemas": {
                name: [_contrib_schema(schema) for schema in history]
                for name, history in histories
                if not onnx.defs.has(history[0].name, history[0].domain)
            },
        }

    def _rows(self, name: str) -> list[Kernel] | None:
        history = self.schemas[name]
        ends = [schema.since_version for schema in history[1:]] + [self.newest_opset + 1]
        by_opset = {
            opset: signatures
            for schema, end in zip(history, ends, strict=True)
            for opset, signatures in self._by_opset(name, schema, end)
        }
        rows: list[Kernel] = []
        for signatures, same in groupby(by_opset, by_opset.__getitem__):
            opsets = list(same)
            until = None if opsets[-1] >= self.newest_opset else opsets[-1]
            rows += [(opsets[0], until, *signature) for signature in signatures]
        # A body that depends on a node's shapes may expand for a real node, if for no probe.
        standard: Any = onnx.defs.has(name) and onnx.defs.get_schema(name)
        return None if not rows and standard and standard.has_context_dependent_function else rows

    def _by_opset(
        self, name: str, schema: Any, end: int
    ) -> Iterator[tuple[int, list[tuple[str, Variables]]]]:
        """The types that an op runs in at each opset: by a kernel, or by its function body.

        Only the runtime knows which bodies it expands, so each is tried.
        """
        registered, signature = self.registered(name, schema), partial(signature_of, schema)
        plain = [*map(signature, registered)]
        choices = [
            choice
            for choice in (_choices(schema) if has_body(name, schema) else ())
            if not any(all(choice[v] in binding[v] for v in choice) for binding in registered)
        ]
        for opset in range(schema.since_version, end):
            expanded = [
                allowed_types(schema) | {variable: frozenset([t]) for variable, t in choice.items()}
                for choice in choices
                if _loads(schema, choice, opset)
            ]
            yield opset, [*map(signature, merged(registered + expanded))] if expanded else plain

    def registered(self, name: str, schema: Any) -> list[Binding]:
        # A kernel may constrain a parameter by its name, and not by its type variable.
        variables = {p.name: p.typeStr for p in (*schema.inputs, *schema.outputs)}
        bindings = []
        for kernel in self._kernels[name]:
            first, last = kernel.version_range
            if first == schema.since_version or first < schema.since_version <= last < OPEN_ENDED:
                binding = allowed_types(schema)
                for key, types in kernel.type_constraints.items():
                    variable = key if key in binding else variables.get(key, key)
                    if variable in binding:
                        binding[variable] &= set(map(_as_in_schemas, types))
                if all(binding.values()):
                    bindings.append(binding)
        return merged(bindings)


def has_body(name: str, schema: Any) -> bool:
    if name == "CastLike" or not onnx.defs.has(name, schema.since_version):
        return name in _CONTRIB_FUNCTIONS
    standard: Any = onnx.defs.get_schema(name, schema.since_version)
    return bool(standard.has_function or standard.has_context_dependent_function)


def _choices(schema: Any) -> Iterator[dict[str, str]]:
    """Each type of the first operand, for every required operand that has the same range."""
    allowed = allowed_types(schema)
    required = [p.typeStr for p in schema.inputs if p.option.name != "Optional"]
    for type_ in sorted(allowed.get(required[0], ())):
        # A model loads in f16 wherever it does in f32, because the runtime inserts casts.
        if _dtype(type_) not in (DType.F16, DType.OPAQUE):
            yield {
                variable: type_
                for variable in required
                if allowed.get(variable) == allowed[required[0]]
            }


def _loads(schema: Any, choice: dict[str, str], opset: int) -> bool:
    """Whether the runtime makes a session for this op alone."""
    allowed = allowed_types(schema)
    # Only attention has a body that depends on a rank.
    shape = [None] * 4 if schema.name == "Attention" else None
    inputs = []
    for parameter in schema.inputs:
        if parameter.option.name == "Optional" and parameter.typeStr not in choice:
            break
        type_ = choice.get(parameter.typeStr) or max(
            allowed.get(parameter.typeStr, [parameter.typeStr])
        )
        element = onnx.TensorProto.DataType.Value(element_of(type_).upper())
        inputs.append(helper.make_tensor_value_info(parameter.name, element, shape))
    node = helper.make_node(schema.name, [i.name for i in inputs], ["result"], domain=schema.domain)
    node.attribute.extend(
        helper.make_attribute(name, 1)
        for name, attribute in schema.attributes.items()
        if attribute.required
    )
    opsets = {"": 21, schema.domain: schema.since_version} if schema.domain else {"": opset}
    model = helper.make_model(
        helper.make_graph([node], "probe", inputs, [helper.make_empty_tensor_value_info("result")]),
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # The runtime's errors share no other base.
        return False
    return True


def allowed_types(schema: Any) -> Binding:
    return {c.type_param_str: frozenset(c.allowed_type_strs) for c in schema.type_constraints}


def _as_in_schemas(type_: str) -> str:
    """Kernels write the values of a map as tensors."""
    return re.sub(r",tensor\((\w+)\)", r", \1", type_)


def element_of(type_: str) -> str:
    return type_.removeprefix("tensor(").removesuffix(")")


def merged(bindings: Iterable[Binding]) -> list[Binding]:
    """The same signatures in fewer bindings: two that differ in one variable are one."""
    fewer: list[Binding] = []
    for binding in sorted(bindings, key=lambda b: [sorted(types) for types in b.values()]):
        for index, other in enumerate(fewer):
            if sum(binding[variable] != other[variable] for variable in binding) <= 1:
                fewer[index] = {v: binding[v] | other[v] for v in binding}
                break
        else:
            fewer.append(binding)
    return fewer


@cache
def _dtype(type_: str) -> DType:
    element = element_of(type_)
    try:
        return DType.parse(_DTYPE_NAMES.get(element, element))
    except InputError:
        return DType.OPAQUE


@cache
def _labels(types: frozenset[str], separator: str = " ") -> str:
    dtypes = set(map(_dtype, types))
    return separator.join(dtype.label for dtype in DType if dtype in dtypes)


def _variable(parameter: Any, binding: Binding) -> str:
    """The variable that ties the parameter to others, or "" if there is none."""
    return parameter.typeStr if parameter.typeStr in binding and parameter.isHomogeneous else ""


def signature_of(schema: Any, binding: Binding) -> tuple[str, Variables]:
    def slot(p: Any) -> str:
        return _variable(p, binding) or _labels(binding.get(p.typeStr, frozenset([p.typeStr])), "|")

    slots = [*map(slot, schema.inputs), "->", *map(slot, schema.outputs)]
    return " ".join(slots), {v: _labels(types) for v, types in binding.items() if v in slots}


def _contrib_schema(schema: Any) -> tuple[int, list[str], list[str], Variables]:
    allowed = allowed_types(schema)
    return (
        schema.since_version,
        [_variable(parameter, allowed) for parameter in schema.inputs],
        [_variable(parameter, allowed) for parameter in schema.outputs],
        {variable: _labels(types) for variable, types in allowed.items()},
    )


if __name__ == "__main__":
    # One op a line, so that a new snapshot gives a readable diff.
    print(json.dumps(Probe().table()).replace(']], "', ']],\n"'))

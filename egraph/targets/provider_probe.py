"""Prints the kernels of one of ONNX Runtime's GPU providers, as a target file.

Its arguments are `webgpu`, or `cuda` and the path of the published table. The WebGPU plugin lists
its kernels nowhere, so each op is loaded alone in each dtype, to see where it goes.
"""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from itertools import groupby, product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import onnxruntime
from onnx import TensorProto, helper

from egraph.formats.onnx import session
from egraph.formats.onnx.runtime_probe import (
    OPEN_ENDED,
    Binding,
    Probe,
    allowed_types,
    element_of,
    has_body,
    merged,
    signature_of,
)
from egraph.formats.onnx.runtime_table import qualified_name
from egraph.formats.onnx.table import DTYPE_ATTRIBUTES
from egraph.targets import file
from egraph.targets.rows import Row, Verdict
from egraph.targets.target import Target

_FIRST_OPSET = 7
#: The runtime's own helpers, and ops whose shape inference crashes on these operands.
_SKIPPED = re.compile(
    r"Memcpy|com\.microsoft\.(nchwc|experimental|QLinear|QOrdered)|com\.ms\.|ai\.onnx\."
)
_MOST_CHOICES = 400
_ELEMENTS = "float float16 int64 int32 bool uint8 int8 uint32 int16 uint16 uint64 bfloat16 double"
_TYPES = [f"tensor({element})" for element in f"{_ELEMENTS} int4 uint4 float8e4m3fn".split()]
#: These errors come from the CPU provider, or say that no provider took the op.
_NOT_TAKEN = re.compile(r"CPUExecutionProvider|Provider type for .* is not set")
_ANY_VALUE = {"INT": 1, "INTS": [1, 1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "none"}
#: Where `_ANY_VALUE` will not do.
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "MatMulNBitsMlp": {"activation": "silu"},
    "GRU": {"hidden_size": 1},
    "LSTM": {"hidden_size": 1},
    "LinearAttention": {"update_rule": "linear"},
    "MatMulNBits": {"K": 32, "N": 32, "block_size": 32, "bits": 4},
    "GatherBlockQuantized": {"block_size": 32},
}


class Kernels(NamedTuple):
    """What a provider has for one version of an op."""

    bindings: list[Binding]
    #: The positions of the operands and results that are in the host's memory.
    operands: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    #: The optional operands that send the op to the CPU.
    refused: tuple[int, ...] = ()


def _webgpu_kernels(schema: Any, opset: int, placed: Path) -> Kernels:
    required = [at for at, p in enumerate(schema.inputs) if p.option.name != "Optional"]
    optional = [at for at in range(len(schema.inputs)) if at not in required]
    allowed = allowed_types(schema)
    bindings, taken, refused = [], set(), set()
    operands: set[int] = set()
    results: set[int] = set()

    def is_taken(choice: dict[str, str], positions: Sequence[int]) -> bool | None:
        try:
            loaded = _load(schema, opset, choice, positions, placed)
        except Exception as error:  # The runtime's errors share no other base.
            return False if _NOT_TAKEN.search(str(error)) else None
        # A function's body may have some shape arithmetic on the host.
        providers = {part.ep_name for part in loaded.get_provider_graph_assignment_info()}
        if providers <= {"CPUExecutionProvider"} or b"MemcpyToHost" in placed.read_bytes():
            return False
        memory = zip(loaded.get_inputs(), loaded.get_input_memory_infos(), strict=True)
        operands.update(int(value.name) for value, info in memory if info.name == "Cpu")
        results.update(
            at for at, i in enumerate(loaded.get_output_memory_infos()) if i.name == "Cpu"
        )
        return True

    for choice in _choices(schema, [schema.inputs[at].typeStr for at in required]):
        # An op such as `Resize` does not load without one of its optional operands.
        for least in (required, *(sorted([*required, at]) for at in optional)):
            if (verdict := is_taken(choice, least)) is not None:
                break
        if not verdict:
            continue
        found = defaultdict(set, {variable: {type_} for variable, type_ in choice.items()})
        for at in optional:
            variable = schema.inputs[at].typeStr
            types = [choice[variable]] if variable in choice else _types(schema, variable)
            # Some operands come only with the one before or after them.
            for type_, beside in product(types, (required, least, [at - 1], [at + 1])):
                positions = {*required, at, *(set(beside) & set(optional))}
                if verdict := is_taken(choice | {variable: type_}, sorted(positions)):
                    found[variable].add(type_)
                    taken.add(at)
                elif verdict is False:
                    refused.add(at)
        bindings.append({v: frozenset(found[v]) or types for v, types in allowed.items()})
    while len(fewer := merged(bindings)) < len(bindings):
        bindings = fewer
    return Kernels(fewer, *(tuple(sorted(each)) for each in (operands, results, refused - taken)))


def _types(schema: Any, variable: str) -> list[str]:
    return [type_ for type_ in _TYPES if type_ in allowed_types(schema).get(variable, [variable])]


def _choices(schema: Any, variables: list[str]) -> Iterator[dict[str, str]]:
    if schema.name in DTYPE_ATTRIBUTES and not DTYPE_ATTRIBUTES[schema.name].result:
        variables = [*variables, schema.outputs[0].typeStr]
    elif schema.name == "ConstantOfShape":
        variables = [*variables, "T2"]
    types = {variable: _types(schema, variable) for variable in variables}
    if math.prod(map(len, types.values())) > _MOST_CHOICES:
        types = {variable: each[:6] for variable, each in types.items()}
    return (dict(zip(types, each, strict=True)) for each in product(*types.values()))


def _load(
    schema: Any, opset: int, choice: dict[str, str], positions: Sequence[int], placed: Path
) -> Any:
    """A session of the op alone, whose graph is written to `placed`."""

    def code(variable: str) -> int:
        type_ = choice.get(variable) or _types(schema, variable)[0]
        return int(TensorProto.DataType.Value(element_of(type_).upper()))

    attributes: dict[str, Any] = {
        name: _ANY_VALUE[attribute.type.name]
        for name, attribute in schema.attributes.items()
        if attribute.required
    } | _ATTRIBUTES.get(schema.name, {})
    if schema.name == "ConstantOfShape":
        attributes["value"] = helper.make_tensor("value", code("T2"), [1], [0])
    elif (attribute := DTYPE_ATTRIBUTES.get(schema.name)) and not attribute.result:
        attributes[attribute.name] = code(schema.outputs[0].typeStr)
    attributes = {name: value for name, value in attributes.items() if name in schema.attributes}
    operands = [str(at) if at in positions else "" for at in range(max(positions, default=-1) + 1)]
    results = [f"result{at}" for at in range(max(schema.min_output, 1))]
    graph = helper.make_graph(
        [helper.make_node(schema.name, operands, results, domain=schema.domain, **attributes)],
        "probe",
        [
            helper.make_tensor_value_info(str(at), code(schema.inputs[at].typeStr), None)
            for at in positions
        ],
        [*map(helper.make_empty_tensor_value_info, results)],
    )
    imports = [helper.make_opsetid(*pair) for pair in {"": 21, schema.domain: opset}.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(placed)
    options.log_severity_level = 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session.PROVIDERS["onnxruntime-webgpu"](options)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def _rows(schema: Any, kernels: Kernels) -> Iterator[Row]:
    for binding in kernels.bindings:
        text, variables = signature_of(schema, binding)
        slots = ["opaque" if at in kernels.refused else s for at, s in enumerate(text.split())]
        yield Row(
            "allow", (), (" ".join(slots),), tuple(p for p in variables.items() if p[0] in slots)
        )
    if kernels.operands or kernels.results:
        yield Row("in_host_memory", (), operands=kernels.operands, results=kernels.results)


def _table(probe: Probe, kernels_of: Callable[[Any, int], Kernels], origin: str) -> Target:
    """Each row names every op that it holds for."""
    names: dict[Row, list[str]] = defaultdict(list)
    for name, history in sorted(probe.schemas.items()):
        by_opset = {} if _SKIPPED.match(name) else _rows_by_opset(probe, name, history, kernels_of)
        for row in dict.fromkeys(row for rows in by_opset.values() for row in rows):
            for holds, run in groupby(by_opset.items(), lambda pair: row in pair[1]):  # noqa: B023
                opsets = [opset for opset, _ in run]
                since = opsets[0] if opsets[0] > min(by_opset) else None
                until = opsets[-1] if opsets[-1] < max(by_opset) else None
                if holds:
                    names[row._replace(since=since, until=until)].append(f"onnx.{name}")
    rows = tuple(row._replace(names=tuple(ops)) for row, ops in names.items())
    description = f"Written by egraph.targets.provider_probe from {origin}."
    return Target("kernels", description, rows, Verdict.ILLEGAL, Verdict.ILLEGAL)


def _rows_by_opset(
    probe: Probe, name: str, history: list[Any], kernels_of: Callable[[Any, int], Kernels]
) -> dict[int, list[Row]]:
    found: dict[int, list[Row]] = {}
    opsets = [1] if history[0].domain else range(_FIRST_OPSET, probe.newest_opset + 1)
    for opset in opsets:
        if schemas := [schema for schema in history if schema.since_version <= opset]:
            schema = schemas[-1]
            # A kernel serves a version of an op, but a body may expand at only some opsets.
            is_new = not found or schema.since_version == opset or has_body(name, schema)
            found[opset] = (
                [*_rows(schema, kernels_of(schema, opset))] if is_new else found[opset - 1]
            )
    return found


def webgpu() -> Target:
    probe = Probe()
    with TemporaryDirectory(prefix="castopt-") as folder:
        placed = Path(folder, "placed.onnx")
        # While one session lives, the others need not open the device again.
        _held = _load(probe.schemas["Relu"][-1], probe.newest_opset, {}, [0], placed)
        origin = f"{session.version()} and its plugin {version('onnxruntime-ep-webgpu')}"
        return _table(probe, partial(_webgpu_kernels, placed=placed), origin)


def cuda(page: str) -> Target:
    """`page` is the path of `OperatorKernels.md`."""
    probe = Probe(_published(Path(page).read_text("utf-8"), "CUDAExecutionProvider"))

    def kernels(schema: Any, _: int) -> Kernels:
        return Kernels(probe.registered(qualified_name(schema.domain, schema.name), schema))

    return _table(probe, kernels, "docs/OperatorKernels.md of ONNX Runtime, by Microsoft (MIT)")


def _published(page: str, provider: str) -> Iterator[SimpleNamespace]:
    """The kernels in a provider's table, as the runtime would list them."""
    domain = name = ""
    for line in page.split(f"implemented by {provider}")[1].split("\n## ")[0].splitlines():
        if heading := re.search(r"Domain:\*\* \*([\w.]+)", line):
            domain = heading[1]
        elif row := re.fullmatch(r"\|(\w*)\|.*\|\[?(\d+)(\+?)(?:, (\d+)\])?\|(.*)\|", line):
            name, last = row[1] or name, OPEN_ENDED if row[3] else int(row[4] or row[2])
            constraints = re.findall(r"\*\*(\w+)\*\* = ([^<]*)", row[5])
            yield SimpleNamespace(
                domain=domain,
                op_name=name,
                version_range=(int(row[2]), last),
                type_constraints={key: types.split(", ") for key, types in constraints},
            )


if __name__ == "__main__":
    print(file.dumps(cuda(sys.argv[2]) if sys.argv[1] == "cuda" else webgpu()))

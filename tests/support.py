"""Graphs as one line of text, going in and coming out."""

import ast
import ctypes

import numpy as np
import onnx
import onnxruntime

import egraph
from egraph import targets
from egraph.ir import walk

ORT = "onnxruntime-cpu"


def pipeline(text):
    """`x:f16[2,3] | cast f32 | transpose 1,0 | Relu | Slice [0],[1]` as a model with output y."""
    head, *steps = (part.strip() for part in text.split("|"))
    name, _, typed = head.partition(":")
    dtype, bracket, shape = typed.partition("[")
    graph = egraph.GraphBuilder()
    x = graph.input(name, dtype, ast.literal_eval(bracket + shape) if shape else [4])
    for step in steps:
        op, _, words = step.partition(" ")
        if op == "cast":
            x = x.cast(words)
            continue
        call = ast.parse(f"f({words})", mode="eval").body
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        x = getattr(x, op)(*arguments) if op.islower() else x.op(op, *arguments, **keywords)
    return graph.build(y=x)


def spelled(result, output=0):
    """An output in the notation of `pipeline`, with several operands in brackets."""
    graph = result.graphs[0]
    producers = {value: node for node in graph.nodes for value in node.results}

    def spell(value):
        if value.load:
            return f"const:{value.dtype}"
        if value not in producers:
            return value.name
        node = producers[value]
        kind, reads = node.op.kind.name, node.reads()
        if kind not in ("add", "sub", "mul", "concat", "gemm", "matmul", "select", "maximum"):
            reads = [read for read in reads if not read.load] or reads[:1]
        before = spell(reads[0]) if len(reads) == 1 else f"({', '.join(map(spell, reads))})"
        if kind == "identity":
            return before
        if kind == "cast":
            return f"{before} | cast {value.dtype}"
        if sizes := node.attributes.get("perm") or node.attributes.get("shape"):
            return f"{before} | {kind} {','.join(map(str, sizes))}"
        return f"{before} | {node.op.name}"

    return spell(graph.outputs[output])


def optimized(model, target="any", numerics="exact", **options):
    """The optimal program for a model or a pipeline, spelled. It must pass ONNX's checker."""
    model = pipeline(model) if isinstance(model, str) else model
    result = egraph.optimize(model, target, numerics, **options)
    assert result.optimal
    onnx.checker.check_model(result.model, full_check=True)
    return spelled(result)


def count(result, kind):
    return sum(node.op.kind.name == kind for graph in walk(result.graphs) for node in graph.nodes)


def custom_target(folder, *rows, extends="any", **flags):
    """A target that runs everything but what its rows say, each as the lines of a `[[row]]`."""
    path = folder / "custom.toml"
    lines = [f'version = 1\nname = "custom"\nextends = "{extends}"']
    lines += [f"{flag} = {str(value).lower()}" for flag, value in flags.items()]
    path.write_text("\n".join([*lines, *(f"[[row]]\n{row}" for row in rows)]))
    return targets.load(path)


def run_on_runtime(model, feeds):
    return runtime_session(model)(feeds)


def runtime_session(model, *, optimizes=True):
    """Runs ONNX Runtime with bf16 in and out, which NumPy callers cannot otherwise pass."""
    options, quiet = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.intra_op_num_threads, options.log_severity_level, quiet.log_severity_level = 1, 4, 4
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)

    def run(feeds):
        arrays = {name: np.array(array, order="C") for name, array in feeds.items()}
        values = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
                array, onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            )
            for name, array in arrays.items()
        }
        return [
            np.frombuffer(
                ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
                onnx.helper.tensor_dtype_to_np_dtype(value.element_type()),
            ).reshape(value.shape())
            for value in session.run_with_ort_values(None, values, quiet)
        ]

    return run

"""Exporting small functions, optimizing them, and comparing them in eager mode."""

import io

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import egraph
from egraph import formats
from egraph.ir import walk
from egraph.targets import Target, Verdict
from egraph.targets.rows import Row

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
I8, U8, I16, I32, I64 = torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(model, *inputs, **options):
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    return torch.export.export(module, copies(inputs), **options)


def copies(inputs):
    return tree_map_only(torch.Tensor, torch.clone, tuple(inputs))


def noise(*shape, dtype=F32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (3 * torch.randn(shape, generator=generator)).to(dtype)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


def run(program, *inputs):
    return program.module()(*copies(inputs))


def assert_same_bits(got, expected):
    for new, old in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        torch.testing.assert_close(new, old, rtol=0, atol=0, equal_nan=True)
        if isinstance(old, torch.Tensor) and old.is_floating_point():
            is_number = ~old.double().isnan()
            assert new.double().signbit()[is_number].equal(old.double().signbit()[is_number])


def optimized(model, *inputs, target="any", **options):
    """The optimized program, after checking that it is legal and gives the model's bits."""
    program = model if isinstance(model, torch.export.ExportedProgram) else export(model, *inputs)
    result = egraph.optimize(program, target, **options).model
    assert egraph.check(result, target).ok
    assert_same_bits(run(result, *inputs), run(program, *inputs))
    return result


def target_without(kind, dtype):
    rows = (Row("deny", (kind,), dtypes=dtype),)
    return Target("test", rows=rows, unlisted_ops=Verdict.LEGAL, unlisted_casts=Verdict.LEGAL)


def kinds(program):
    graphs = walk(formats.read(program).graphs)
    return [node.op.kind.name for graph in graphs for node in graph.nodes]


def casts(program):
    """How many casts the program runs, counting those that it only implies."""
    return kinds(program).count("cast")


def calls(program):
    return [str(node.target) for node in program.graph.nodes if node.op == "call_function"]

"""Lowers a model with ExecuTorch's Arm backend, and runs it on the TOSA reference model."""

from contextlib import contextmanager
from typing import NamedTuple

from executorch.backends.arm._passes.arm_pass_manager import clear_registered_pass_insertions
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.test.runner_utils import TosaReferenceModelDispatch
from executorch.backends.arm.tosa.backend import TOSABackend
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

import egraph.executorch
from tests.formats.torch.programs import export

_UNCHECKED = EdgeCompileConfig(_check_ir_validity=False)


class Run(NamedTuple):
    outputs: object
    casts: int


def run(model, *inputs, spec="TOSA-1.0+FP", ours=True):
    partitioner = TOSAPartitioner(TosaCompileSpec(spec))
    with _pipeline(ours):
        program = to_edge_transform_and_lower(
            export(model, *inputs), partitioner=[partitioner], compile_config=_UNCHECKED
        ).exported_program()
    delegates = get_lowered_backend_modules(program.graph_module)
    with TosaReferenceModelDispatch():
        outputs = program.module()(*inputs)
    return Run(outputs, sum(_casts(delegate.processed_bytes) for delegate in delegates))


def lower_whole(model, *inputs, spec, ours=True):
    """Lower every op, with no partitioner to leave any of them out."""
    program = to_edge(export(model, *inputs), compile_config=_UNCHECKED).exported_program()
    with _pipeline(ours):
        return TOSABackend._preprocess(program, TosaCompileSpec(spec))


def quantized(model, example, spec):
    quantizer = TOSAQuantizer(TosaCompileSpec(spec))
    quantizer.set_global(get_symmetric_quantization_config())
    observed = prepare_pt2e(export(model, example).module(), quantizer)
    observed(example)
    return convert_pt2e(observed)


@contextmanager
def _pipeline(ours):
    if ours:
        egraph.executorch.enable()
    try:
        yield
    finally:
        clear_registered_pass_insertions()


def _casts(flatbuffer):
    graph = TosaGraph.GetRootAs(flatbuffer)
    regions = map(graph.Regions, range(graph.RegionsLength()))
    blocks = [region.Blocks(at) for region in regions for at in range(region.BlocksLength())]
    ops = [block.Operators(at).Op() for block in blocks for at in range(block.OperatorsLength())]
    return ops.count(Op.CAST)

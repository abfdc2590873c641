"""Lowering with ExecuTorch's Arm backend, and running on the TOSA reference model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from executorch.backends.arm._passes.arm_pass_manager import clear_registered_pass_insertions
from executorch.backends.arm.test.runner_utils import TosaReferenceModelDispatch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from torch.export import ExportedProgram
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

SPEC = "TOSA-1.0+FP"
UNCHECKED = EdgeCompileConfig(_check_ir_validity=False)


class Run(NamedTuple):
    outputs: Any
    casts: int


def lower(program: ExportedProgram, spec: str = SPEC, ours: bool = True) -> Any:
    partitioner = TOSAPartitioner(TosaCompileSpec(spec))
    with pipeline(ours):
        return to_edge_transform_and_lower(
            program, partitioner=[partitioner], compile_config=UNCHECKED
        ).exported_program()


def run_lowered(program: ExportedProgram, *inputs: Any) -> Run:
    delegates = get_lowered_backend_modules(program.graph_module)
    with TosaReferenceModelDispatch():
        outputs = program.module()(*inputs)
    return Run(outputs, sum(_casts(delegate.processed_bytes) for delegate in delegates))


@contextmanager
def pipeline(ours: bool) -> Iterator[None]:
    if ours:
        import egraph.executorch

        egraph.executorch.enable()
    try:
        yield
    finally:
        clear_registered_pass_insertions()


def _casts(flatbuffer: bytes) -> int:
    graph = TosaGraph.GetRootAs(flatbuffer)
    regions = map(graph.Regions, range(graph.RegionsLength()))
    blocks = [region.Blocks(at) for region in regions for at in range(region.BlocksLength())]
    ops = [block.Operators(at).Op() for block in blocks for at in range(block.OperatorsLength())]
    return ops.count(Op.CAST)

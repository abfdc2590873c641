"""Lowers a model with ExecuTorch's Arm backend, and runs it on the TOSA reference model."""

from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.backend import TOSABackend
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from benchmarks.arm_backend import UNCHECKED, lower, pipeline, run_lowered
from tests.formats.torch.programs import export


def run(model, *inputs, **options):
    return run_lowered(lower(export(model, *inputs), **options), *inputs)


def lower_whole(model, *inputs, spec, ours=True):
    """Lower every op, with no partitioner to leave any of them out."""
    program = to_edge(export(model, *inputs), compile_config=UNCHECKED).exported_program()
    with pipeline(ours):
        return TOSABackend._preprocess(program, TosaCompileSpec(spec))


def quantized(model, example, spec):
    quantizer = TOSAQuantizer(TosaCompileSpec(spec))
    quantizer.set_global(get_symmetric_quantization_config())
    observed = prepare_pt2e(export(model, example).module(), quantizer)
    observed(example)
    return convert_pt2e(observed)

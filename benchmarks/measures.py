"""What a target's own runtime or compiler counts in a model, beside the oracles of its format."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from egraph.errors import InputError
from egraph.formats.onnx import session
from egraph.formats.tosa import binary, vela
from egraph.targets import Target

from .oracles import Array
from .oracles.runtime import typed_inputs

#: The title of each.
MEASURES = {
    "copies_to_host": "Copies to the host on WebGPU",
    "webgpu_kernels": "Kernels on WebGPU",
    "vela_cycles": "Cycles by Vela",
    "vela_sram_bytes": "Bytes of SRAM by Vela",
}


def measure(path: Path, target: Target, inputs: Mapping[str, Array]) -> dict[str, int]:
    """Empty if the target has no such tool, or the tool refuses the model."""
    if path.suffix.lower() == ".onnx":
        return _on_webgpu(path, target, inputs) if target.runtime == "onnxruntime-webgpu" else {}
    return _by_vela(path, target) if target.vela and all(map(shutil.which, vela.TOOLS)) else {}


def _on_webgpu(path: Path, target: Target, inputs: Mapping[str, Array]) -> dict[str, int]:
    try:
        nodes = session.profile(path, target.runtime, typed_inputs(path, inputs))
    except InputError:
        raise
    except Exception:  # The runtime's errors share no narrower base.
        return {}
    kernels = sum(not node.on_host and not node.op.startswith("Memcpy") for node in nodes)
    copies = sum(node.op == "MemcpyToHost" for node in nodes)
    # A model that stays on the host whole has no copies either.
    return {"copies_to_host": copies, "webgpu_kernels": kernels} if kernels else {}


def _by_vela(path: Path, target: Target) -> dict[str, int]:
    with TemporaryDirectory() as folder:
        try:
            if not binary.is_binary(path):
                text, path = path.read_text("utf-8"), Path(folder, "model.tosa")
                path.write_bytes(binary.encoded(text, path))
            estimate = vela.estimate(path, target.vela)
        except (InputError, vela.RefusedError):
            return {}
    return {"vela_cycles": estimate.cycles, "vela_sram_bytes": estimate.sram_bytes}

"""What a target's own runtime or compiler counts in a model, beside the oracles of its format."""

from collections.abc import Mapping
from pathlib import Path

from egraph.errors import InputError
from egraph.formats.onnx import session
from egraph.targets import Target

from .oracles import Array
from .oracles.runtime import typed_inputs

#: The title of each.
MEASURES = {"copies_to_host": "Copies to the host on WebGPU"}


def measure(path: Path, target: Target, inputs: Mapping[str, Array]) -> dict[str, int]:
    """Empty if the target has no such tool, or the tool refuses the model."""
    if target.runtime != "onnxruntime-webgpu" or path.suffix != ".onnx":
        return {}
    try:
        nodes = session.profile(path, target.runtime, typed_inputs(path, inputs))
    except InputError:
        raise
    except Exception:  # The runtime's errors share no narrower base.
        return {}
    # A model that stays on the host whole has no copies either.
    if all(node.on_host for node in nodes):
        return {}
    return {"copies_to_host": sum(node.op == "MemcpyToHost" for node in nodes)}

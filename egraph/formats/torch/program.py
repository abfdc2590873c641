"""The way in to PyTorch's programs. It alone can be imported where PyTorch is not installed."""

from importlib.util import find_spec
from pathlib import Path

from egraph.errors import InputError
from egraph.ir import Program


def read(model: Path | object) -> Program:
    """Read a `.pt2` file or an `ExportedProgram`."""
    if find_spec("torch") is None:
        raise InputError(
            f"{model}: reading a .pt2 file needs PyTorch. Install it with `pip install torch`, "
            "or install castopt with its `torch` extra."
        )
    from torch.export import ExportedProgram

    from egraph.formats.torch.exported import TorchProgram, load

    if isinstance(model, Path):
        return load(model)
    if not isinstance(model, ExportedProgram):
        raise InputError(
            f"cannot read a {type(model).__name__}. Export it first: "
            "torch.export.export(model, example_inputs)."
        )
    return TorchProgram(model, "ExportedProgram")

"""The models of a run, from the names and paths that the user gives."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

import onnx

from egraph.errors import InputError

from . import generated
from .folders import BUNDLED, FULL_SIZE
from .oracles import tosa

TARGETS = {".onnx": "onnxruntime-cpu", ".mlir": "TOSA-1.0+INT+FP+bf16", ".pt2": "ascend-910b"}
#: The formats that have peers and oracles.
COMPARED = (".onnx", ".mlir")
GENERATED_OPS = 300
#: The most tokens that a model takes, by its name.
LONGEST = {
    "*_sdpa.onnx": 63,
    "smollm2.onnx": 8192,
    **{f"{name}.onnx": 512 for name in ("minilm", "roberta", "kokoro", "piper")},
}
#: The dimensions that count tokens, each with its least size.
LENGTHS = {"seq": 1, "decoder_seq": 1, "past": 0, "total": 1, "sequence_length": 1, "phonemes": 1}


@dataclass(frozen=True)
class Model:
    path: Path
    #: An `.npz` of inputs and the first `output`. It need not exist.
    sample: Path

    @property
    def name(self) -> str:
        return self.sample.with_suffix(self.format).name

    @property
    def format(self) -> str:
        return self.path.suffix.lower()

    @property
    def target(self) -> str:
        return TARGETS[self.format]

    @property
    def allow_lossy(self) -> bool:
        """TOSA has no f64, in which torch-mlir computes LayerNorm."""
        return self.format == ".mlir"

    @property
    def inputs(self) -> Sequence[onnx.ValueInfoProto]:
        return list(onnx.load(self.path, load_external_data=False).graph.input)

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        """What a user would promise of the inputs' lengths."""
        return {
            dim.dim_param: (LENGTHS[dim.dim_param], longest)
            for pattern, longest in LONGEST.items()
            if fnmatch(self.name, pattern)
            for value in self.inputs
            for dim in value.type.tensor_type.shape.dim
            if dim.dim_param in LENGTHS
        }

    @staticmethod
    def at(path: Path) -> "Model":
        return Model(path, path.with_suffix(".npz"))


def collect(
    selections: list[str], scratch: Path, formats: Collection[str] = COMPARED
) -> list[Model]:
    """The models to compare tools on."""
    paths = dict.fromkeys(path for text in selections for path in find(text, scratch, formats))
    models: dict[str, Model] = {}
    for path in paths:
        model = Model.at(path)
        if model.name in models:
            raise InputError(f"{path}: another model has the same name. Run them one at a time.")
        if model.format == ".mlir":
            # MLIR's folders skip `dense_resource` constants. Every tool gets the same file.
            model = Model(scratch / model.name, model.sample)
            model.path.write_text(tosa.inline_weights(path.read_text("utf-8-sig")), "utf-8")
        models[model.name] = model
    return list(models.values())


def find(selection: str, scratch: Path, formats: Collection[str] = TARGETS) -> list[Path]:
    """A selection is a file, a folder, `bundled[:GLOB]`, `full[:GLOB]`, or `FAMILY[:SIZE]`."""
    name, _, detail = selection.partition(":")
    if name == "encoder" and ".pt2" in formats:
        if not find_spec("torch"):
            raise InputError(f"{selection}: this needs PyTorch: pip install '.[torch]'.")
        from . import programs

        return [programs.write_encoder(_size(selection, 1, "layers, as in encoder:12"), scratch)]
    if name == "generated" or name in generated.FAMILIES:
        families = generated.FAMILIES if name == "generated" else [name]
        ops = _size(selection, GENERATED_OPS, f"ops, as in {name}:5000")
        return [generated.write_graph(family, ops, scratch) for family in families]
    if folder := {"bundled": BUNDLED, "full": FULL_SIZE}.get(name):
        files = sorted(folder.glob(detail or "*"))
    else:
        path = Path(selection)
        files = sorted(path.iterdir()) if path.is_dir() else [path]
    models = [file for file in files if file.suffix.lower() in formats and file.is_file()]
    if not models:
        advice = " Run `python -m benchmarks.export` first." if name == "full" else ""
        raise InputError(f"{selection}: found no {' or '.join(formats)} model.{advice}")
    return models


def _size(selection: str, default: int, expected: str) -> int:
    text = selection.partition(":")[2] or str(default)
    if not text.isdecimal():
        raise InputError(f"{selection}: expected a number of {expected}.")
    return max(int(text), 1)

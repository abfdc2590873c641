"""The models of a run, from the names and paths that the user gives."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks import generated
from benchmarks.folders import BUNDLED, FULL_SIZE
from benchmarks.oracles import tosa
from egraph.errors import InputError

TARGETS = {".onnx": "onnxruntime-cpu", ".mlir": "TOSA-1.0+INT+FP+bf16"}
GENERATED_OPS = 300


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

    @staticmethod
    def at(path: Path) -> "Model":
        return Model(path, path.with_suffix(".npz"))


def collect(selections: list[str], scratch: Path) -> list[Model]:
    """Each selection is a file, a folder, `bundled[:GLOB]`, `full[:GLOB]`, or `FAMILY[:OPS]`."""
    paths = dict.fromkeys(path for text in selections for path in _paths(text, scratch))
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


def _paths(selection: str, scratch: Path) -> list[Path]:
    name, _, detail = selection.partition(":")
    if name == "generated" or name in generated.FAMILIES:
        if detail and not detail.isdecimal():
            raise InputError(f"{selection}: expected a number of ops, as in {name}:5000.")
        families = generated.FAMILIES if name == "generated" else [name]
        ops = max(int(detail or GENERATED_OPS), 1)
        return [generated.write_graph(family, ops, scratch) for family in families]
    if folder := {"bundled": BUNDLED, "full": FULL_SIZE}.get(name):
        files = sorted(folder.glob(detail or "*"))
    else:
        path = Path(selection)
        files = sorted(path.iterdir()) if path.is_dir() else [path]
    models = [file for file in files if file.suffix.lower() in TARGETS and file.is_file()]
    if not models:
        advice = " Run `python -m benchmarks.export` first." if name == "full" else ""
        raise InputError(f"{selection}: found no {' or '.join(TARGETS)} model.{advice}")
    return models

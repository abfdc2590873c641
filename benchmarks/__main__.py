"""`python -m benchmarks`: castopt beside its alternatives. See docs/benchmarks.md."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from egraph.cli.options import parse_pairs
from egraph.cli.output import show, tell
from egraph.errors import CastoptError, InputError, did_you_mean
from egraph.experiments.subjects import refuse_unknown

from . import (
    ablation,
    arm_passes,
    corpus,
    features,
    generated,
    plots,
    precision,
    records,
    speed,
    tables,
    tools,
    vela,
    webgpu,
)
from .claims import broken_claims
from .compare import compare
from .folders import BUNDLED
from .results import Comparison
from .timing import FEWEST_ROUNDS

RESULTS = Path("build/benchmarks")
WARM_UPS = {".onnx": "resnet_bf16.onnx", ".mlir": "torchmlir_llama_bf16.mlir"}
QUICK_TOOLS = ["ours", "onnxruntime", "mlir-opt", "wrap*", "*-extraction"]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Models = Annotated[
    list[str] | None,
    typer.Argument(
        help="Files, folders, `bundled`, `full` or `full:GLOB`, `generated` or `generated:OPS`, "
        f"or one family of those, as in `unet:5000`: {', '.join(generated.FAMILIES)}."
    ),
]
Runs = Annotated[int, typer.Option(min=1, help="The fewest, unless they take over 20 s.")]
Output = Annotated[
    Path, typer.Option("--output", "-o", help="Where results go, less .json, .md and .svg.")
]


@app.callback(invoke_without_command=True)
def default(context: typer.Context) -> None:
    """Measure castopt and its alternatives. With no command, compare on the bundled models."""
    if not context.invoked_subcommand:
        run_comparison()


@app.command("compare")
def run_comparison(
    models: Models = None,
    tool: Annotated[
        list[str] | None, typer.Option(help="A glob, or `ours`, `peers` or `baselines`.")
    ] = None,
    timed: Annotated[bool, typer.Option(help="Time each tool.")] = True,
    latency: Annotated[float, typer.Option(help="Seconds to time each model's results for.")] = 1,
    check: Annotated[bool, typer.Option(help="Exit 1 if castopt fails or loses.")] = False,
    output: Output = RESULTS / "compare",
) -> None:
    """Run the tools on the models, and judge every result."""
    chosen = tools.select(tool or ["*"])
    rows, faults = [], list[str]()
    with TemporaryDirectory() as scratch:
        for model in corpus.collect(models or ["bundled"], Path(scratch)):
            tell(model.name)
            warm_up = corpus.Model.at(BUNDLED / WARM_UPS[model.format]) if timed else None
            results = compare(model, chosen, warm_up, latency)
            faults += broken_claims(results)
            rows += results
    summary = tables.summary(rows)
    records.save(output, rows, summary, tables.details(rows))
    Comparison(rows).to_csv(f"{output}.csv")
    plots.comparison(rows, Path(f"{output}.svg"))
    show(summary)
    for fault in faults:
        tell(fault)
    if check and faults:
        raise typer.Exit(1)


@app.command()
def quick(output: Output = RESULTS / "quick") -> None:
    """For CI: check results on small models, and time nothing."""
    models = ["bundled", "unet:100", "cast_chain:100"]
    run_comparison(models, QUICK_TOOLS, timed=False, latency=0, check=True, output=output)


@app.command()
def scaling(
    family: Annotated[list[str] | None, typer.Option(help="By default, residual.")] = None,
    ops: Annotated[
        list[int] | None, typer.Option(min=1, help="By default 5000, 50000 and 100000.")
    ] = None,
    weights: Annotated[float, typer.Option(min=0, help="GB in the heavy model; 0 for none.")] = 2.2,
    output: Output = RESULTS / "scaling",
) -> None:
    """Time and peak memory on generated graphs of growing size, and on one with heavy weights."""
    for name in family or ():
        if name not in generated.FAMILIES:
            raise InputError(
                f"no family is called {name!r}.{did_you_mean(name, generated.FAMILIES)}"
            )
    families, sizes = family or ["residual"], ops or [5_000, 50_000, 100_000]
    with TemporaryDirectory() as scratch:
        results = list(speed.scaling(families, sizes, int(weights * 1e9), Path(scratch)))
    records.save(output, results, table := tables.scaling(results))
    plots.scaling(results, Path(f"{output}.svg"))
    show(table)


@app.command()
def cold(
    models: Models = None,
    runs: Runs = FEWEST_ROUNDS,
    output: Output = RESULTS / "cold",
) -> None:
    """Time each tool's command line, from the start of its process to the end."""
    with TemporaryDirectory() as scratch:
        results = [
            result
            for model in corpus.collect(models or ["bundled"], Path(scratch))
            for result in speed.cold_starts(model, runs)
        ]
    records.save(output, results, table := tables.times(results))
    show(table)


@app.command("features")
def time_features(
    models: Models = None, runs: Runs = 3, output: Output = RESULTS / "features"
) -> None:
    """Time each of castopt's commands and functions. Also takes .pt2 files and `encoder:LAYERS`."""
    results = list[features.FeatureTime]()
    with TemporaryDirectory() as scratch:
        paths = [
            p for text in models or ["bundled:*gpt2*"] for p in corpus.find(text, Path(scratch))
        ]
        for path in paths:
            tell(path.name)
            results += features.times(corpus.Model.at(path), runs)
    records.save(output, results, table := tables.features(results))
    show(table)


@app.command()
def executorch(runs: Runs = FEWEST_ROUNDS, output: Output = RESULTS / "executorch") -> None:
    """Lower with ExecuTorch's Arm backend, with castopt's pass and without."""
    with TemporaryDirectory() as scratch:
        results = list(arm_passes.compare(Path(scratch), runs))
    records.save(output, results, table := tables.arm_passes(results))
    show(table)


@app.command("precision")
def lower_to_f16(
    models: Models = None,
    tolerance: Annotated[
        list[str] | None, typer.Option(metavar="TARGET=E", help="Adds a row of castopt.")
    ] = None,
    on_webgpu: Annotated[bool, typer.Option(help="Also run each result on that provider.")] = False,
    runs: Runs = 3,
    output: Output = RESULTS / "precision",
) -> None:
    """Lower f32 models to f16 beside the converters, and run the results with f16's roundings."""
    tolerances = parse_pairs("--tolerance", "TARGET=E, as in any=1e-3", tolerance, float)
    chosen, rows = precision.all_tools(tolerances.items()), list[precision.Lowered]()
    with TemporaryDirectory() as scratch:
        for model in corpus.collect(models or ["full:precision/*"], Path(scratch), [".onnx"]):
            tell(model.name)
            rows += precision.compare(model, chosen, runs, on_webgpu)
    records.save(output, rows, table := precision.table(rows))
    show(table)


@app.command("vela")
def run_on_vela(
    models: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help=".tosa files.")],
    output: Output = RESULTS / "vela",
) -> None:
    """Compile each model for both Ethos-U targets before and after castopt, and compare bits."""
    rows: list[vela.Compiled] = []
    for model in models:
        tell(model.name)
        rows += vela.compare(model)
    records.save(output, rows, table := vela.table(rows))
    show(table)


@app.command("webgpu")
def run_on_webgpu(
    models: Models = None,
    reuse_peers: Annotated[
        bool, typer.Option(help="On a software adapter, take the peers' rows from the last run.")
    ] = False,
    output: Output = RESULTS / "webgpu",
) -> None:
    """Count each result's copies to the host on the WebGPU provider, and time it on a real GPU."""
    timed = webgpu.is_on_a_gpu()
    if timed and reuse_peers:
        raise InputError("times compare only within one run. On a GPU, leave out --reuse-peers.")
    earlier = [webgpu.Placed(**row) for row in records.load(output)] if reuse_peers else []
    rows = []
    with TemporaryDirectory() as scratch:
        for model in corpus.collect(models or ["full:webgpu/*"], Path(scratch), [".onnx"]):
            tell(model.name)
            peers = [row for row in earlier if (row.model, row.group) == (model.name, "peers")]
            chosen = [webgpu.OURS] if peers else [*webgpu.PEERS, webgpu.OURS]
            before, *after = webgpu.compare(model, chosen, timed=timed)
            rows += [before, *peers, *after]
    records.save(output, rows, table := tables.webgpu(rows))
    show(table)


@app.command("ablation")
def run_ablation(
    tosa: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help=".tosa files, for the Ethos-U suites."),
    ] = None,
    suite: Annotated[
        list[str] | None, typer.Option(help=f"By default all: {', '.join(ablation.SUITES)}.")
    ] = None,
    output: Output = RESULTS / "ablation",
) -> None:
    """Leave out each rule family and extraction stage in turn, and ask each real tool."""
    refuse_unknown("no suite is called", suite or (), ablation.SUITES)
    rows: list[ablation.Ablated] = []
    with TemporaryDirectory() as scratch:
        found = {
            name: [p for text in each.models for p in corpus.find(text, Path(scratch))] or tosa
            for name, each in ablation.SUITES.items()
            if name in (suite or ablation.SUITES)
        }
    for name, paths in found.items():
        for path in paths or ():
            tell(f"{name}: {path.name}")
            rows += ablation.ablate(name, path)
    records.save(output, rows, table := ablation.table(rows))
    show(table)


@app.command()
def publish(folder: Path = RESULTS, page: Path = Path("docs/benchmarks.md")) -> None:
    """Copy the tables and plots of saved runs into the docs."""
    records.publish(folder, page)


if __name__ == "__main__":
    try:
        app(prog_name="python -m benchmarks")
    except (CastoptError, OSError) as error:
        tell(f"benchmarks: {error}")
        sys.exit(2)

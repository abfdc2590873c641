"""Fits the Ethos-U cost tables to the cycles that Vela gives each layer, on ops of random shapes.

`python -m benchmarks.vela_costs` writes them to `egraph/costs/data`. No model takes part.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, permutations
from math import prod
from operator import itemgetter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from egraph import targets
from egraph.costs import file as cost_file
from egraph.costs.calibration.fit import fit_prices, rounded
from egraph.costs.lookup import TABLES
from egraph.costs.models import ENode
from egraph.costs.pricing import ENodeBuilder
from egraph.costs.table import PRICES, CostRow, CostTable, nhwc
from egraph.formats.tosa import binary, vela
from egraph.formats.tosa.program import TosaProgram
from egraph.formats.tosa.syntax import Document
from egraph.ir.geometry import permute
from egraph.ir.sizes import Sizes

#: The costs are steepest where one axis is tiny and another long, so those sizes are frequent.
_SIZES = (
    *(1, 1, 1, 1, 2, 2, 3, 3, 4, 7, 8, 12, 14, 16, 24, 28, 32, 48, 49, 64, 96, 128, 196, 256),
    *(576, 1024, 2304, 4096, 9216, 16384),
)
_ELEMENTS = range(500, 120_000)
_PROBES_A_FILE, _LEAST_PROBES_A_ROW, _MOST_SPLITS = 30, 12, 4
#: The share of the error that a further row must remove.
_LEAST_GAIN = 0.2
_THRESHOLDS = (2, 4, 8, 16, 32, 128, 512, 2048)
#: The U55 has its outputs in SRAM, and packing so many would take minutes.
_ALLOCATORS = {"ethos-u55": "LinearAlloc", "ethos-u85": "HillClimb"}
_NO_PRICES = dict.fromkeys(PRICES, 0.0)

#: Vela makes one step of an op and the rescales around it, which the op's row pays for. A move or
#: a cast of the wide values in between leaves each rescale a step of its own.
_FUSION = (
    CostRow(_NO_PRICES | {"per_op": 1.0}, ("tosa.rescale",), to=("i32",)),
    CostRow(_NO_PRICES | {"per_op": 1.0}, ("tosa.rescale",), dtypes=("i32", "i48")),
    CostRow(
        {"per_byte": 2.0},
        ("transpose", "slice", "pad", "concat", "reverse", "tile", "cast"),
        dtypes=("i32", "i48"),
    ),
    # A reshape is free or is a copy, by what else reads its operand, and it can part a fusion.
    CostRow(_NO_PRICES | {"per_op": 16.0, "per_element": 0.25}, ("reshape", "identity")),
)


@dataclass
class Function:
    """MLIR text in the making. A value is its name and its type."""

    arguments: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def op(self, name: str, operands: Sequence[str], result: str, attributes: str = "") -> str:
        names, types = _split(operands)
        value = f"%v{len(self.lines)}"
        self.lines.append(
            f'{value} = "tosa.{name}"({names}) {{{attributes}}} : ({types}) -> {result}'
        )
        return f"{value}: {result}"

    def argument(self, shape: Sequence[int]) -> str:
        self.arguments.append(f"%x{len(self.arguments)}: {_tensor(shape)}")
        return self.arguments[-1]

    def constant(self, element: int, shape: Sequence[int] = (1,), dtype: str = "i8") -> str:
        tensor = _tensor(shape, dtype)
        return self.op("const", (), tensor, f"values = dense<{element}> : {tensor}")

    def sizes(self, sizes: Sequence[int]) -> str:
        values = f"values = dense<{list(sizes)}> : tensor<{len(sizes)}xindex>"
        return self.op("const_shape", (), f"!tosa.shape<{len(sizes)}>", values)

    def rescaled(self, x: str, dtype: str) -> str:
        zeros = [self.constant(0, dtype=each) for each in (_dtype(x), dtype)]
        scale = self.constant(1 << 30, dtype="i32"), self.constant(30 if dtype == "i32" else 36)
        flags = "input_unsigned = false, output_unsigned = false, per_channel = false"
        rounding = "scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>"
        return self.op(
            "rescale", [x, *scale, *zeros], _tensor(_shape(x), dtype), f"{flags}, {rounding}"
        )

    def add_probe(self, shape: Sequence[int], probe: "Probe", random: Random) -> None:
        """Between a negate and clamps. Two readers keep a tensor in SRAM, and out of a fusion."""
        zero = self.constant(0)
        x = self.op("negate", [self.argument(shape), zero, zero], _tensor(shape))
        y = probe(self, x, random)
        for value in (y, y, x):
            bounds = "min_val = 0 : i8, max_val = 99 : i8"
            self.results.append(self.op("clamp", [value], _tensor(_shape(value)), bounds))

    def __str__(self) -> str:
        names, types = _split(self.results)
        head = f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{"
        return "\n".join([head, *self.lines, f"return {names} : {types}", "}"])


Probe = Callable[[Function, str, Random], str]


def _split(values: Sequence[str]) -> tuple[str, str]:
    names, types = (", ".join(value.split(": ")[side] for value in values) for side in (0, 1))
    return names, types


def _tensor(shape: Sequence[int], dtype: str = "i8") -> str:
    return f"tensor<{'x'.join([*map(str, shape), dtype])}>"


def _shape(value: str) -> list[int]:
    return list(map(int, re.findall(r"(\d+)x", value)))


def _dtype(value: str) -> str:
    return value.rpartition("x")[2].rstrip(">")


def _resized(x: str, axis: int, size: int) -> list[int]:
    shape = _shape(x)
    shape[axis] = size
    return shape


def _transpose(order: Sequence[int] | None) -> Probe:
    def probe(f: Function, x: str, random: Random) -> str:
        axes = order or random.choice(list(permutations(range(len(_shape(x)))))[1:])
        perms = f"perms = array<i32: {', '.join(map(str, axes))}>"
        return f.op("transpose", [x], _tensor(permute(_shape(x), axes)), perms)

    return probe


def _reduction(name: str, axis: int, dtype: str) -> Probe:
    def probe(f: Function, x: str, _: Random) -> str:
        wide = x if dtype == "i8" else f.rescaled(x, dtype)
        along = f"axis = {len(_shape(x)) + axis} : i32"
        y = f.op(name, [wide], _tensor(_resized(x, axis, 1), dtype), along)
        return y if dtype == "i8" else f.rescaled(y, "i8")

    return probe


def _product(f: Function, x: str, random: Random) -> str:
    other = f.argument([random.choice([1, size]) for size in _shape(x)])
    operands = f.rescaled(x, "i32"), f.rescaled(other, "i32"), f.constant(0)
    return f.rescaled(f.op("mul", operands, _tensor(_shape(x), "i32")), "i8")


def _table(f: Function, x: str, _: Random) -> str:
    return f.op("table", [x, f.constant(3, [256])], _tensor(_shape(x)))


def _slice(f: Function, x: str, random: Random) -> str:
    """With a reshape after it, or its reader would take it over."""
    axis = random.choice([axis for axis, size in enumerate(_shape(x)) if size > 1])
    shape = _resized(x, axis, _shape(x)[axis] // 2)
    y = f.op("slice", [x, f.sizes([0] * len(shape)), f.sizes(shape)], _tensor(shape))
    return f.op("reshape", [y, f.sizes([prod(shape)])], _tensor([prod(shape)]))


def _concat(f: Function, x: str, random: Random) -> str:
    axis = random.randrange(len(_shape(x)))
    shape = _resized(x, axis, 2 * _shape(x)[axis])
    return f.op("concat", [x, x], _tensor(shape), f"axis = {axis} : i32")


def _conv(stride: int) -> Probe:
    def probe(f: Function, x: str, random: Random) -> str:
        _, height, width, channels = _shape(x)
        window = [max(stride, min(random.choice([1, 3]), size)) for size in (height, width)]
        outputs, zero = random.choice([16, 32, 64]), f.constant(0)
        weights, bias = f.constant(3, [outputs, *window, channels]), f.constant(1, [outputs], "i32")
        shape = 1, (height - window[0]) // stride + 1, (width - window[1]) // stride + 1, outputs
        steps = f"stride = array<i64: {stride}, {stride}>, dilation = array<i64: 1, 1>"
        attributes = f"acc_type = i32, pad = array<i64: 0, 0, 0, 0>, {steps}"
        y = f.op("conv2d", [x, weights, bias, zero, zero], _tensor(shape, "i32"), attributes)
        return f.rescaled(y, "i8")

    return probe


def _matmul(f: Function, x: str, _: Random) -> str:
    batch, rows, columns = _shape(x)
    other = f.op("reshape", [x, f.sizes([batch, columns, rows])], _tensor([batch, columns, rows]))
    zero = f.constant(0)
    return f.rescaled(
        f.op("matmul", [x, other, zero, zero], _tensor([batch, rows, rows], "i32")), "i8"
    )


@dataclass(frozen=True)
class Sweep:
    """The probes behind one row, and behind those that refine it."""

    row: CostRow
    probe: Probe
    #: The op that is priced. The cycles of the others in the probe count towards it.
    op: str
    count: int = 60
    ranks: Sequence[int] = (3,)
    fits: Callable[[Sequence[int]], bool] = lambda _: True

    def shape(self, random: Random) -> list[int]:
        while True:
            shape = random.choices(_SIZES, k=random.choice(self.ranks))
            if prod(shape) in _ELEMENTS and prod(shape[:-3]) <= 64 and self.fits(shape):
                return shape


def sweeps(target: targets.Target) -> Iterator[Sweep]:
    def row(*ops: str, **conditions: object) -> CostRow:
        return replace(CostRow({}, ops), **conditions)  # type: ignore[arg-type]

    def is_image(shape: Sequence[int], stride: int = 1) -> bool:
        return shape[0] == 1 and max(shape) <= 128 and shape[1] % stride == shape[2] % stride == 0

    yield Sweep(row(), _product, "mul", 120, (3, 4))
    yield Sweep(row("tosa.table"), _table, "table", ranks=(3, 4))
    yield Sweep(row("slice"), _slice, "slice", 120, (2, 3, 4))
    yield Sweep(row("concat", "pad"), _concat, "concat", 120, (3, 4))
    yield Sweep(row("matmul"), _matmul, "matmul", 30, fits=lambda shape: max(shape) <= 64)
    yield Sweep(row("conv"), _conv(1), "conv2d", 30, (4,), is_image)
    strided = row("tosa.conv2d", min_stride=4)
    yield Sweep(strided, _conv(4), "conv2d", 12, (4,), lambda shape: is_image(shape, 4))
    yield Sweep(row("transpose"), _transpose(None), "transpose", 60, (4,), lambda s: min(s) > 1)
    for order in list(permutations(range(3)))[1:]:
        axes = tuple(axis - 3 for axis in order)
        yield Sweep(row("transpose", axes=axes), _transpose(order), "transpose", 450)
    extrema = ("reduce_max", "reduce_min")
    uses = [(extrema, "i8"), (("reduce_sum",), "i32")] + [(extrema, "i32")] * ("85" in target.name)
    for ops, dtype in uses:
        for axis in (-3, -2, -1):
            # The first row serves the axes before H too.
            dtypes = ("i8", "i16") if dtype == "i8" else (dtype,)
            conditions = row(*ops, dtypes=dtypes, axes=(axis,) if axis > -3 else ())
            probe = _reduction(ops[0], axis, dtype)
            yield Sweep(conditions, probe, ops[0], fits=lambda s, a=axis: 1 < s[a] <= 256)  # type: ignore[misc]


def measured(sweep: Sweep, target: targets.Target, random: Random) -> Iterator[tuple[ENode, int]]:
    for done in range(0, sweep.count, _PROBES_A_FILE):
        function = Function()
        for _ in range(min(_PROBES_A_FILE, sweep.count - done)):
            function.add_probe(sweep.shape(random), sweep.probe, random)
        with TemporaryDirectory() as folder:
            path = Path(folder, "probes.tosa")
            path.write_bytes(binary.encoded(str(function), path))
            options = "--verbose-performance", "--tensor-allocator", _ALLOCATORS[target.name]
            layers = vela.report("per-layer", path, [*target.vela, *options])
        cycles: list[int] = []
        for op, steps in groupby(layers, itemgetter("Original Operator")):
            if op == "Neg":
                cycles.append(0)
            elif op != "Clamp":
                cycles[-1] += sum(int(step["Op Cycles"]) for step in steps)
        graphs = TosaProgram(Document(str(function), "probes")).graphs
        views = ENodeBuilder(target, Sizes(graphs, None)).nodes(graphs)
        probed = [replace(v, attributes=node.attributes) for node, v in views if v.op == sweep.op]
        # Vela runs the last output's ops first, and a few probes come to no step at all.
        yield from filter(itemgetter(1), zip(probed, reversed(cycles), strict=True))


Samples = Sequence[tuple[ENode, int]]


def errors(table: CostTable, samples: Samples) -> np.ndarray:
    """Each as the logarithm of a factor."""
    return np.log([table(node) / cycles for node, cycles in samples])


def fitted(row: CostRow, samples: Samples) -> tuple[CostRow, float]:
    nodes, cycles = zip(*samples, strict=True)
    work = "per_flop" if nodes[0].kind in ("conv", "matmul") else "per_element"
    prices = fit_prices(nodes, cycles, ["per_byte", work, "per_pixel", "per_image"])
    # A fit to relative errors comes out low where it is poor.
    logs = errors(CostTable(prices), samples)
    prices = {name: rounded(price / np.exp(logs.mean())) for name, price in prices.items()}
    return replace(row, prices=_NO_PRICES | prices), float(logs.var() * len(logs))


def refined(row: CostRow, samples: Samples, splits: int = _MOST_SPLITS) -> list[CostRow]:
    """A regression tree on the four sizes. The rows of the larger shapes come last, and so win."""
    whole, error = fitted(row, samples)
    options = []
    for axis in range(4 if splits else 0):
        for least in _THRESHOLDS:
            small = [each for each in samples if nhwc(each[0])[axis] < least]
            large = [each for each in samples if nhwc(each[0])[axis] >= least]
            if min(len(small), len(large)) >= _LEAST_PROBES_A_ROW:
                left = fitted(row, small)[1] + fitted(row, large)[1]
                options.append((left, axis, least, small, large))
    best = min(options, key=lambda option: option[0], default=None)
    if not best or best[0] > (1 - _LEAST_GAIN) * error:
        return [whole]
    _, axis, least, small, large = best
    sizes = list(row.min_nhwc or (1, 1, 1, 1))
    sizes[axis] = least
    larger = replace(row, min_nhwc=tuple(sizes))
    return refined(row, small, splits - 1) + refined(larger, large, splits - 1)


def main() -> None:
    for name in TABLES:
        target, random = targets.load(name), Random(0)
        rows: list[CostRow] = []
        for sweep in sweeps(target):
            samples = list(measured(sweep, target, random))
            found = refined(sweep.row, samples)
            unseen = list(measured(replace(sweep, count=min(sweep.count, 60)), target, random))
            median, worst = np.exp(
                np.quantile(abs(errors(CostTable({}, tuple(found)), unseen)), [0.5, 0.9])
            )
            print(
                name, sweep.op, sweep.row.axes, len(found), f"{median:.2f} {worst:.2f}", flush=True
            )
            rows += found
        description = f"Fitted by benchmarks/vela_costs.py to Vela 5.2 with {' '.join(target.vela)}"
        table = CostTable({"per_op": 1.0}, (*rows, *_FUSION), description, "cycles")
        cost_file.write(table, Path(cost_file.__file__).with_name("data") / f"{name}.toml")


if __name__ == "__main__":
    main()

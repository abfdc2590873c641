"""The roofline model: an op waits for memory or for arithmetic, whichever is slower."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from egraph.costs.models import LOAD_TIME_SHARE, ENode


@dataclass(frozen=True)
class Roofline:
    """A cost model in seconds: `overhead + max(bytes / bandwidth, flops / rate)`."""

    #: Bytes a second.
    bandwidth: float
    #: Flops a second, by `ENode.data_dtype`. A dtype that is left out has the lowest of them.
    rates: Mapping[str, float]
    #: Seconds for running an op at all.
    overhead: float = 1e-6

    def __post_init__(self) -> None:
        if not self.rates:
            raise ValueError("a roofline needs the rate of at least one dtype.")
        figures = {"bandwidth": self.bandwidth, "overhead": self.overhead}
        figures |= {f"rate for {dtype}": rate for dtype, rate in self.rates.items()}
        for name, figure in figures.items():
            if not 0 < figure < inf:
                raise ValueError(f"a roofline's {name} must be finite and above 0, not {figure}.")

    def __call__(self, node: ENode) -> float:
        if node.is_constant:
            return self.overhead * LOAD_TIME_SHARE + node.bytes_held / self.bandwidth
        rate = self.rates.get(node.data_dtype) or min(self.rates.values())
        waiting = node.bytes_waited / self.bandwidth
        return self.overhead + waiting + max(node.bytes / self.bandwidth, node.flops / rate)


#: A notional accelerator, on which halving a dtype's width doubles its rate.
roofline = Roofline(
    bandwidth=1e12,
    rates={
        dtype: rate
        for dtypes, rate in (
            ("f64 i64 u64", 2.5e13),
            ("f32 i32 u32", 5e13),
            ("f16 bf16 i16 u16", 1e14),
            ("f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz i8 u8 bool", 2e14),
            ("f4e2m1 i4 u4", 4e14),
        )
        for dtype in dtypes.split()
    },
)

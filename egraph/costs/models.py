"""Cost models. One is any callable from an `ENode` to a number that is zero or more."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from egraph.costs.flops import count_flops

#: What `traffic` charges for running an op at all, in bytes.
OP_OVERHEAD = 1024
#: What an op costs that the runtime computes once, at load. Never zero, or it could be repeated.
LOAD_TIME_COST = 1
#: The same, as a share of the cost of running an op at all, for models with another unit.
LOAD_TIME_SHARE = LOAD_TIME_COST / OP_OVERHEAD
_TIE_BREAK = 2.0**-24
#: Kinds whose first operand is a condition, a shape or the like.
_TYPED_BY_RESULT = ("select", "fill", "eye", "random")


@dataclass(frozen=True, slots=True)
class TensorView:
    """An operand or a result."""

    #: `f16`, `bf16`, `i32`, `bool` and so on.
    dtype: str
    #: Sizes that the model leaves open have the value given for them, or the default.
    shape: tuple[int, ...]
    bytes: int
    #: Whether only constants feed it.
    is_constant: bool

    @property
    def elements(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class ENode:
    """One way to compute a tensor, which the target is able to run."""

    #: The format's name for the op, such as `MatMul`.
    op: str
    #: Its name in the catalogue, the same in every format: `matmul`, `cast`, `transpose`.
    kind: str
    operands: tuple[TensorView, ...]
    results: tuple[TensorView, ...]
    #: A view, such as a reshape, reads and writes nothing. A gather reads only what it takes.
    bytes_read: int
    bytes_written: int
    #: Whether the target's runtime computes it once, when it loads the model.
    is_constant: bool
    #: For a copy to the host: what the device could have moved in the time that it waits.
    bytes_waited: int = 0
    #: The catalogue's, such as `perm` and `axis`, and the format's others, such as `strides`.
    attributes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: The name of the model's node that this is, in whatever dtype and layout. "" for a new op.
    origin: str = ""

    @property
    def bytes(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def bytes_held(self) -> int:
        """For an op that runs at load: the memory that its results take beyond its operands'."""
        return max(self.bytes_written - self.bytes_read, 0) if self.is_constant else 0

    @property
    def dtype(self) -> str:
        """The dtype of the first result."""
        return self.results[0].dtype if self.results else ""

    @property
    def data_dtype(self) -> str:
        """The dtype of the elements that the op works on: what a cast or a comparison reads."""
        if self.kind in _TYPED_BY_RESULT or not self.operands:
            return self.dtype
        return self.operands[0].dtype

    @property
    def elements(self) -> int:
        """The elements of all results."""
        return sum(result.elements for result in self.results)

    @property
    def flops(self) -> int:
        """An estimate of the arithmetic, in which a multiply-add is 2. See `count_flops`."""
        operands = [operand.shape for operand in self.operands]
        return count_flops(self.op, self.kind, operands, [result.shape for result in self.results])


CostModel = Callable[[ENode], float]


def traffic(node: ENode) -> float:
    """The bytes moved or waited for at run time, or held from load on, plus a constant an op."""
    if node.is_constant:
        return LOAD_TIME_COST + node.bytes_held
    return OP_OVERHEAD + node.bytes + node.bytes_waited


def casts(node: ENode) -> float:
    """The bytes of the casts that run, with `traffic` to break ties."""
    cast_bytes = node.bytes if node.kind == "cast" and not node.is_constant else 0
    return cast_bytes + _TIE_BREAK * traffic(node)

"""Cost models. One is any callable from an `ENode` to a number that is zero or more."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

#: What `traffic` charges for running an op at all, in bytes.
OP_OVERHEAD = 1024
#: What an op costs that the runtime computes once, at load. Never zero, or it could be repeated.
LOAD_TIME_COST = 1
_TIE_BREAK = 2.0**-24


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

    @property
    def bytes(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def dtype(self) -> str:
        """The dtype of the first result."""
        return self.results[0].dtype if self.results else ""


CostModel = Callable[[ENode], float]


def traffic(node: ENode) -> float:
    """The bytes read and written at run time, plus a constant for each op."""
    return LOAD_TIME_COST if node.is_constant else OP_OVERHEAD + node.bytes


def casts(node: ENode) -> float:
    """The bytes of the casts that run, with `traffic` to break ties."""
    cast_bytes = node.bytes if node.kind == "cast" and not node.is_constant else 0
    return cast_bytes + _TIE_BREAK * traffic(node)


COST_MODELS: dict[str, CostModel] = {"traffic": traffic, "casts": casts}

"""How much arithmetic an op does, estimated from its kind, its name and its shapes."""

from collections.abc import Sequence
from math import prod

Shape = tuple[int, ...]

#: The kinds that only convert, move or describe elements.
MOVING_KINDS = frozenset(
    (
        *("cast", "reshape", "identity", "select", "transpose", "concat", "split", "pad", "slice"),
        *("gather", "gather_elements", "gather_nd", "scatter", "reverse", "tile", "expand"),
        *("rearrange", "shape", "size"),
    )
)
_PRODUCTS = ("matmul", "gemm")


def count_flops(op: str, kind: str, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
    """Two for each multiply-add of a matrix product, a convolution or attention.

    An op that only moves or converts elements does none. Any other does one for each element of
    its largest operand or result, however hard its function is.

    >>> count_flops("MatMul", "matmul", [(8, 16), (16, 4)], [(8, 4)])
    1024
    """
    if kind in MOVING_KINDS:
        return 0
    if len(operands) > 1 and results and operands[0]:
        name, first, result = op.lower(), operands[0], results[0]
        # Fused and quantized ops share two kinds, so only their names tell them apart.
        work = name if kind in ("fused_contraction", "fixed_kernel") else kind
        # Scales and zero points can come before the second tensor.
        second = next((shape for shape in operands[1:] if len(shape) > 1), None)
        if second and "conv" in work:
            return 2 * _convolution(name, first, second, result)
        if second and "attention" in work:
            return 4 * prod(result) * max(second[-2], *first[-2:-1], 0)
        if kind == "fused_contraction" or any(word in work for word in _PRODUCTS):
            return 2 * _product(first, result)
    return max(map(prod, (*operands, *results)), default=0)


def _product(left: Shape, result: Shape) -> int:
    if len(left) == len(result) == 2:  # This holds for a transposed operand too.
        return prod(left) * result[1]
    return prod(result) * left[-1]


def _convolution(name: str, image: Shape, weights: Shape, result: Shape) -> int:
    # TOSA lays out the weights of these two as [H, W, C, M] and [O, H, W, I].
    if name == "depthwise_conv2d":
        return prod(result) * prod(weights[:2])
    if name == "transpose_conv2d":
        return prod(image) * prod(weights[:-1])
    return prod(image if "transpose" in name else result) * prod(weights[1:])

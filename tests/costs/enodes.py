"""E-nodes made by hand."""

from math import prod

from egraph.costs.models import ENode, TensorView
from egraph.ir import DType


def view(dtype, *shape):
    return TensorView(dtype, shape, prod(shape) * DType.parse(dtype).bits // 8, False)


def enode(op, kind, *views, is_constant=False):
    """The last view is the result."""
    *operands, result = views
    read = sum(operand.bytes for operand in operands)
    return ENode(op, kind, tuple(operands), (result,), read, result.bytes, is_constant)


def matmul(dtype, m, k, n):
    return enode("MatMul", "matmul", view(dtype, m, k), view(dtype, k, n), view(dtype, m, n))

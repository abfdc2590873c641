import pytest

from egraph.costs.flops import MOVING_KINDS, count_flops
from egraph.ir import KINDS, Role
from tests.costs.enodes import enode, view

IMAGE, FEATURES = (1, 4, 8, 8), (1, 6, 8, 8)
WINDOWS = 8 * 8 * 6 * 4 * 9


@pytest.mark.parametrize(
    ("op", "kind", "operands", "result", "multiply_adds"),
    [
        ("MatMul", "matmul", [(7, 2, 3), (3, 5)], (7, 2, 5), 7 * 2 * 3 * 5),
        ("MatMul", "matmul", [(3,), (3,)], (), 3),
        ("Gemm", "gemm", [(3, 2), (5, 3), (5,)], (2, 5), 2 * 3 * 5),
        ("linear.default", "gemm", [(7, 2, 3), (5, 3)], (7, 2, 5), 7 * 2 * 3 * 5),
        ("MatMulInteger", "fixed_kernel", [(2, 3), (3, 5), (), ()], (2, 5), 2 * 3 * 5),
        ("com.microsoft.MatMulNBits", "fused_contraction", [(2, 32), (5, 1, 16)], (2, 5), 320),
        ("Conv", "conv", [IMAGE, (6, 4, 3, 3), (6,)], FEATURES, WINDOWS),
        ("Conv", "conv", [IMAGE, (6, 2, 3, 3)], FEATURES, WINDOWS // 2),
        ("QLinearConv", "fixed_kernel", [IMAGE, (), (), (6, 4, 3, 3)], FEATURES, WINDOWS),
        ("ConvTranspose", "conv", [IMAGE, (4, 6, 3, 3)], (1, 6, 17, 17), WINDOWS),
        ("conv2d", "conv", [(1, 8, 8, 4), (6, 3, 3, 4)], (1, 8, 8, 6), WINDOWS),
        ("transpose_conv2d", "conv", [(1, 8, 8, 4), (6, 3, 3, 4)], (1, 17, 17, 6), WINDOWS),
        ("depthwise_conv2d", "conv", [(1, 8, 8, 6), (3, 3, 6, 1)], (1, 8, 8, 6), WINDOWS // 4),
        ("Attention", "fused_contraction", [(1, 2, 3, 4), (1, 2, 9, 4)], (1, 2, 3, 4), 2 * 24 * 9),
    ],
)
def test_a_contraction_does_two_flops_for_a_multiply_add(op, kind, operands, result, multiply_adds):
    assert count_flops(op, kind, operands, [result]) == 2 * multiply_adds


def test_any_other_op_does_one_for_each_element_of_its_largest_tensor():
    assert count_flops("Add", "add", [(5, 1), (1, 3)], [(5, 3)]) == 15
    assert count_flops("ReduceSum", "reduce_sum", [(5, 3), (1,)], [(5,)]) == 15
    assert count_flops("Mystery", "opaque", [], []) == 0


def test_the_kinds_without_flops_are_those_that_the_catalogue_says_only_move_elements():
    roles = (Role.CAST, Role.LAYOUT, Role.SHAPE)
    assert {name for name, kind in KINDS.items() if kind.role in roles} == MOVING_KINDS
    assert count_flops("Transpose", "transpose", [(5, 3)], [(3, 5)]) == 0


def test_the_data_dtype_is_neither_a_condition_nor_a_truth_value():
    number, truth = view("f16", 4), view("bool", 4)
    assert enode("Where", "select", truth, number, number, number).data_dtype == "f16"
    assert enode("Less", "less", number, number, truth).data_dtype == "f16"

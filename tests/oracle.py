"""`onnx.reference` as the judge of exact numerics. It shares no code with castopt."""

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_19

_NARROW = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
# These read an operand's dtype or bits, so a wider operand would change their meaning.
_TYPE_READERS = {"BitCast", "CastLike", "DequantizeLinear", "EyeLike", "Bernoulli"}
_TYPE_READERS |= {"RandomNormalLike", "RandomUniformLike", "Optional", "QuantizeLinear"}
_ORDERING = {"Max", "Min", "Clip", "Relu", "ReduceMax", "ReduceMin"}


class UndefinedError(Exception):
    """ONNX does not say what the model gives on these inputs."""


def run_exactly(model, feeds, *, strict=False):
    """The outputs of `model`, each narrow float op being run in f32 and rounded once.

    With `strict`, raises `UndefinedError` where ONNX leaves a result open.
    """
    evaluator = (_StrictEvaluator if strict else _ExactEvaluator)(model)
    with np.errstate(all="ignore"):
        return evaluator.run(None, feeds)


def assert_same_bits(actual, expected):
    """Two arrays, or two lists of them, agree in dtype, shape and bits, NaN payloads aside."""
    if isinstance(expected, list | tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_bits(actual_item, expected_item)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    )
    if is_float(expected.dtype):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        both_nan = np.isnan(actual) & np.isnan(expected)
        same = both_nan | (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    else:
        same = actual == expected
    assert same.all(), f"{actual[~same][:8]} is not {expected[~same][:8]}"


def same_bits(actual, expected):
    try:
        assert_same_bits(actual, expected)
    except AssertionError:
        return False
    return True


def is_float(dtype):
    return "float" in np.dtype(dtype).name


class PRelu(OpRun):
    """The reference scales a zero too, where the specification and ONNX Runtime pass it on."""

    def _run(self, x, slope):
        return (np.where(x < 0, x * slope, x).astype(x.dtype),)


class _ExactEvaluator(ReferenceEvaluator):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        for op in self.rt_nodes_:
            if not op.domain and not op.has_subgraph and "Sequence" not in op.op_type:
                op.run = self._wrap(op, op.run)

    def _load_impl(self, node, *args):
        # The reference has no DequantizeLinear before opset 19, where only its dtypes changed.
        if (node.domain, node.op_type) == ("", "DequantizeLinear") and self.opsets[""] < 19:
            return DequantizeLinear_19
        if (node.domain, node.op_type) == ("", "PRelu"):
            return PRelu
        return super()._load_impl(node, *args)

    def _wrap(self, op, run):
        schema = onnx.defs.get_schema(op.op_type, self.opsets[""])

        def run_wide(*operands, **kwargs):
            self._check(op, operands)
            rounded = {}
            wide = [_in_memory_order(op, position, x) for position, x in enumerate(operands)]
            for position, x in enumerate(wide):
                is_narrow = isinstance(x, np.ndarray) and x.dtype in _NARROW
                if is_narrow and op.op_type not in _TYPE_READERS:
                    rounded[_variable(schema.inputs, position)] = x.dtype
                    wide[position] = x.astype(np.float32)
            results = list(run(*wide, **kwargs))
            if op.op_type in _ORDERING and is_float(results[0].dtype):
                results[0] = _with_ordered_zeros(results[0], run, wide)
            for position, result in enumerate(results):
                if (variable := _variable(schema.outputs, position)) in rounded:
                    results[position] = result.astype(rounded[variable])
            return tuple(results)

        return run_wide

    def _check(self, op, operands):
        pass


class _StrictEvaluator(_ExactEvaluator):
    def _check(self, op, operands):
        if op.op_type == "Cast" and is_float(operands[0].dtype):
            target = onnx.helper.tensor_dtype_to_np_dtype(op.to)
            if "int" in target.name:
                _require_within(np.trunc(operands[0].astype(np.float64)), target)
        elif op.op_type in ("Div", "Mod") and not is_float(operands[0].dtype):
            x, y = operands
            if (y == 0).any() or ((x == np.iinfo(x.dtype).min) & (y == -1)).any():
                raise UndefinedError(op.op_type)
        elif op.op_type == "QuantizeLinear":
            # The reference rounds to int32 before it saturates.
            _require_within(2 * (operands[0] / operands[1].min()).astype(np.float64), np.int32)


def _with_ordered_zeros(result, run, operands):
    """NumPy's choice between 0 and -0 varies with dtype and place. IEEE 754 puts -0 first."""
    signs = [np.copysign(1, x) if x is not None and is_float(x.dtype) else x for x in operands]
    return np.where(result == 0, np.copysign(0, run(*signs)[0]), result).astype(result.dtype)


def _require_within(x, dtype):
    limits = ml_dtypes.iinfo(dtype)
    if not ((x >= float(limits.min)) & (x < float(int(limits.max) + 1))).all():
        raise UndefinedError(f"a float is outside {dtype}")


def _in_memory_order(op, position, x):
    """NumPy's order of summation follows the strides, which must not show."""
    if not isinstance(x, np.ndarray | np.generic):
        return x
    is_flipped = op.op_type == "Gemm" and position < 2 and (op.transA, op.transB)[position]
    return np.asarray(x, order="F" if is_flipped else "C")


def _variable(parameters, position):
    return parameters[min(position, len(parameters) - 1)].type_str

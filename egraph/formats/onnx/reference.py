"""ONNX's reference evaluator, with the one op of ONNX Runtime's own that castopt writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class SkipSimplifiedLayerNormalization(OpRun):
    op_domain = "com.microsoft"

    def _run(self, x: Any, skip: Any, scale: Any, bias: Any = 0, *, epsilon: float) -> Any:
        total = x + skip + bias
        inverse = 1 / np.sqrt(np.square(total).mean(-1, keepdims=True) + epsilon)
        results = total * inverse * scale, np.zeros_like(inverse), inverse, total
        return results[: len(self.output)]


def run(model: ModelProto, feeds: dict[str, Any]) -> Sequence[Any]:
    evaluator = ReferenceEvaluator(model, new_ops=[SkipSimplifiedLayerNormalization])
    with np.errstate(all="ignore"):
        return list(evaluator.run(None, feeds))

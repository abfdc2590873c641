"""A step reads a tensor of a random graph, and adds an op or a few."""

from onnx import defs

from tests.random_graphs.builder import MOST_ELEMENTS


class Steps(list):
    """Each step is listed as often as its weight."""

    def register(self, *op_types, weight=1, rank=0, grows=1):
        """For a step that needs at least `rank` axes, and makes a tensor `grows` times larger."""

        def register(function):
            def apply(b, x):
                op_type = b.pick(op_types)
                fits = x.rank >= rank and x.size * grows <= MOST_ELEMENTS
                if fits and defs.has(op_type, b.opset):
                    function(b, op_type, b.admitted(op_type, x))

            self.extend([apply] * weight)
            return apply

        return register

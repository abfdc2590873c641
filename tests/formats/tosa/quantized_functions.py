"""Random int8 functions, made of the patterns that ExecuTorch's Arm backend writes."""

from random import Random

from tests.formats.tosa.models import function, rescale
from tests.formats.tosa.test_fusion import CONSTANTS, product, widened


def listed(numbers):
    return ", ".join(map(str, numbers))


class Chain:
    """Each step reads the value `x`, and leaves its result there."""

    def __init__(self, *shape, seed=0):
        self.x, self.shape, self.random = "%x", list(shape), Random(seed)
        self.argument, self.lines, self.seen = f"%x: i8[{self.sizes}]", [], []

    @property
    def sizes(self):
        return ",".join(map(str, self.shape))

    def define(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def numbers(self, shape, dtype="i8"):
        def nested(sizes):
            if sizes:
                return [nested(sizes[1:]) for _ in range(sizes[0])]
            return self.random.randint(-9, 9)

        return self.define(f"const {nested(shape)} -> {dtype}[{','.join(map(str, shape))}]")

    def op(self, text, shape=None, dtype="i8"):
        self.seen += [(self.x, self.shape)] * (dtype == "i8" and not text.startswith("rescale"))
        self.shape = list(shape or self.shape)
        self.x = self.define(f"{text} -> {dtype}[{self.sizes}]")
        return self

    def resized(self, axis, size):
        return [size if at == axis else old for at, old in enumerate(self.shape)]

    def widen(self):
        self.lines.append(widened(wide := f"%v{len(self.lines)}", self.x, self.sizes))
        self.x = wide
        return self

    def narrow(self):
        return self.op(f"rescale {self.x}, %m, %down, %z32, %z8 {rescale()}")

    def transpose(self, *axes):
        shape = [self.shape[axis] for axis in axes]
        return self.op(f"transpose {self.x} {{perms = array<i32: {listed(axes)}>}}", shape)

    def reshape(self, *shape):
        return self.op(f"reshape {self.x}, {self.define(f'shape {listed(shape)}')}", shape)

    def slice(self, axis, start, size):
        starts, shape = (
            [start * (at == axis) for at in range(len(self.shape))],
            self.resized(axis, size),
        )
        bounds = (self.define(f"shape {listed(each)}") for each in (starts, shape))
        return self.op(f"slice {self.x}, {listed(bounds)}", shape)

    def times(self, other, shape):
        y, other_sizes = f"%v{len(self.lines)}", ",".join(map(str, shape))
        self.seen.append((self.x, self.shape))
        self.lines += product(y, self.x, other, self.sizes, other_sizes)
        self.x = y
        return self

    def table(self):
        return self.op(f"table {self.x}, {self.numbers([256])}")

    def reduce(self, name, axis):
        text = f"{name} {self.widen().x} {{axis = {axis} : i32}}"
        return self.op(text, self.resized(axis, 1), "i32").narrow()

    def conv(self, outputs, size=1):
        batch, height, width, channels = self.shape
        weights, bias = (
            self.numbers([outputs, size, size, channels]),
            self.numbers([outputs], "i32"),
        )
        window = f"stride = array<i64: {size}, {size}>, "
        window += "dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>"
        text = f"conv2d {self.x}, {weights}, {bias}, %z8, %z8 {{acc_type = i32, {window}}}"
        return self.op(text, [batch, height // size, width // size, outputs], "i32").narrow()

    def __str__(self):
        return function(self.argument, *CONSTANTS, *self.lines, self.x)


def random_function(seed):
    random = Random(seed)
    chain = Chain(1, *random.choices([3, 8, 12, 16, 20, 24, 32], k=3), seed=seed)
    for _ in range(8):
        x, shape, axis = chain.x, chain.shape, random.randint(1, 3)
        match random.choice("TTTTbccrmstvj"):
            case "T":
                chain.transpose(0, *random.choice([(3, 1, 2), (2, 3, 1), (1, 3, 2), (2, 1, 3)]))
            case "b":
                chain.times(random.choice([x, *(v for v, s in chain.seen if s == shape)]), shape)
            case "c":
                sizes = [size if at == axis else 1 for at, size in enumerate(shape)]
                chain.times(chain.numbers(sizes), sizes)
            case "r":
                chain.op(f"clamp {x} {{min_val = -9 : i8, max_val = 127 : i8}}")
            case "m":
                reduced = chain.reduce(random.choice(["reduce_max", "reduce_sum"]), axis)
                other, sizes, chain.x, chain.shape = reduced.x, reduced.shape, x, shape
                chain.times(other, sizes)
            case "s" if shape[axis] > 3:
                chain.slice(axis, 1, shape[axis] // 2)
            case "t":
                chain.table()
            case "v":
                chain.conv(16, 4 if shape[1] % 4 == shape[2] % 4 == 0 and shape[3] < 9 else 1)
            case "j":
                chain.op(
                    f"concat {x}, {x} {{axis = {axis} : i32}}", chain.resized(axis, 2 * shape[axis])
                )
    return str(chain)

"""Small TOSA functions, written a line an op.

In a line, `f32[2,3]` is a tensor type and `shape[2]` a shape type. An op names its result's type
only: `%y = abs %x -> f32[2]`. `%c = const 1.0 -> f32[1]` and `%s = shape 2, 3` are constants.
"""

import re
from dataclasses import replace
from pathlib import Path

BUNDLED = Path(__file__).parents[3] / "examples" / "models"
MIXED = Path(__file__).with_name("mixed.mlir").read_text()

_SHORT_TYPE = re.compile(r"\b(\w+)\[([\d?,]*)\]")


def function(arguments, *lines, name="main"):
    """The last line lists the outputs."""
    arguments = _expanded(arguments)
    types = dict(re.findall(r"(%\w+): (.+?)(?=, %|$)", arguments))
    body = [_operation(line, types) for line in lines[:-1]]
    results = ", ".join(types[output] for output in lines[-1].split(", "))
    header = f"func.func @{name}({arguments}) -> ({results}) {{"
    return "\n  ".join([header, *body, f"return {lines[-1]} : {results}"]) + "\n}\n"


def rescale(rounding="SINGLE_ROUND", **flags):
    """The attributes of a rescale."""
    flags = dict.fromkeys(["input_unsigned", "output_unsigned", "per_channel"], False) | flags
    listed = ", ".join(f"{name} = {str(flag).lower()}" for name, flag in flags.items())
    return f"{{{listed}, rounding_mode = {rounding}, scale32 = true}}"


def count(text, op):
    return len(re.findall(rf"tosa\.{op}\b", text))


def copied(graph, change=lambda value: value):
    """A version of every node, with `change` applied to each value."""
    versions = {None: None}

    def version(values):
        return [versions.setdefault(v, v and change(v)) for v in values]

    nodes = [
        replace(
            node,
            operands=version(node.operands),
            results=version(node.results),
            captures=version(node.captures),
            bodies=[copied(body, change) for body in node.bodies],
        )
        for node in graph.nodes
    ]
    sides = {side: version(getattr(graph, side)) for side in ("inputs", "outputs", "captures")}
    return replace(graph, nodes=nodes, **sides)


def _expanded(text):
    def tensor(match):
        return f"tensor<{'x'.join([*filter(None, match[2].split(',')), match[1]])}>"

    return _SHORT_TYPE.sub(tensor, text)


def _operation(line, types):
    result, op, rest = re.fullmatch(r"(%\w+) = (\w+) (.*)", line).groups()
    if op == "shape":
        rank = rest.count(",") + 1
        types[result] = f"!tosa.shape<{rank}>"
        values = f"{{values = dense<[{rest}]> : tensor<{rank}xindex>}}"
        return f"{result} = tosa.const_shape {values} : () -> {types[result]}"
    rest, tail = rest.rsplit(" -> ", 1)
    type, _, location = _expanded(tail).partition(" loc")
    types[result] = type
    if op == "const":
        return f'{result} = "tosa.const"() <{{values = dense<{rest}> : {type}}}> : () -> {type}'
    operands = ", ".join(types[name] for name in re.findall(r"%\w+", rest))
    return f"{result} = tosa.{op} {rest} : ({operands}) -> {type}{location and ' loc' + location}"

"""Fuzzes the reader, the writer and the cast lowering. Needs `pip install atheris`.

    python -m tests.formats.tosa.fuzz CORPUS_FOLDER -max_total_time=600 -timeout=5

Seed the folder with `mixed.mlir` and any other small models. Only `InputError` may be raised.
"""

import contextlib
import random
import re
import sys

import atheris

with atheris.instrument_imports(include=["egraph"]):
    from egraph.errors import InputError
    from egraph.formats.tosa.lowering import lower_casts
    from egraph.ir import walk
    from tests.formats.tosa.mlir_tools import read
    from tests.formats.tosa.models import copied

TOKEN = re.compile(rb"[%@#!^]?[\w.]+|\s+|.", re.DOTALL)


def mutate(data, max_size, seed):
    """Mostly swaps whole tokens, since few changes to bytes get past the syntax."""
    chance, tokens = random.Random(seed), TOKEN.findall(data)
    if not tokens or chance.random() < 0.3:
        return atheris.Mutate(data, max_size)
    at = chance.randrange(len(tokens))
    alike = [token for token in tokens if token[:1] == tokens[at][:1]]
    pool = chance.choice([alike, alike, tokens, [b"", b"-1", b"0", b"?", b"*", b"9" * 30]])
    tokens[at] = chance.choice(pool)
    return b"".join(tokens)[:max_size]


def check(data):
    with contextlib.suppress(InputError):
        program = read(data.decode(errors="replace"))
        program.build([copied(graph) for graph in program.graphs])
        for graph in walk(program.graphs):
            for value in (*graph.outputs, *(read for node in graph.nodes for read in node.reads())):
                if value.load:
                    assert value.load().shape == value.shape
        "".join(lower_casts(program.document))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check, custom_mutator=mutate)
    atheris.Fuzz()

import json
import sys

import pytest

from egraph import extract
from egraph.cli import main
from tests.extract.oracle import problem_of

SHARING = [(0, (2,), 0), (0, (), 4), (1, (2,), 0), (1, (), 4), (2, (), 6)]


@pytest.fixture
def castopt(monkeypatch, capsys, tmp_path):
    """Run `castopt extract` on a text, for its exit code, output and messages."""

    def run(text, *options):
        path = tmp_path / "graph.json"
        if text is not None:
            path.write_text(text)
        monkeypatch.setattr(sys, "argv", ["castopt", "extract", str(path), *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def serialized(nodes, roots):
    return extract.to_json(problem_of(nodes, roots), ["f"] * len(nodes))


def test_json(castopt):
    code, out, _ = castopt(serialized(SHARING, [0, 1]), "--json")
    choice = {"0": "0", "1": "2", "2": "4"}
    assert code == 0
    assert json.loads(out) == {"cost": 6, "lower_bound": 6, "optimal": True, "choice": choice}


def test_a_baseline_claims_no_proof(castopt):
    code, out, _ = castopt(serialized(SHARING, [0, 1]), "--method", "tree")
    assert code == 0
    assert "cost         8\n" in out
    assert "not proven" in out


@pytest.mark.parametrize(
    ("text", "options", "exit_code", "message"),
    [
        (None, [], 2, "graph.json: cannot read it"),
        ("{\n,", [], 2, "graph.json: line 2"),
        (serialized(SHARING, []), [], 2, "'root_eclasses' is empty"),
        (serialized(SHARING, [0]), ["--time-limit", "nan"], 2, "--time-limit"),
        (serialized([(0, (0,), 1)], [0]), [], 1, "the root '0' has no term"),
    ],
)
def test_failures(castopt, text, options, exit_code, message):
    code, out, err = castopt(text, *options)
    assert (code, out) == (exit_code, "")
    assert message in err

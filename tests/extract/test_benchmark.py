import json
from math import inf

import pytest

from benchmarks.extraction import compare, run_textbook
from egraph import extract
from tests.extract.oracle import brute_force, problem_of, random_problem


@pytest.mark.parametrize("costs", ["masked", "negative"])
def test_the_textbook_ilp_is_a_correct_rival(costs):
    for seed in range(25):
        problem = random_problem(seed, costs)
        run, optimum = run_textbook(problem, inf), brute_force(problem)
        assert (round(run.cost, 6), run.optimal) == (optimum, optimum < inf)


def test_the_table_compares_with_the_best_known_cost(tmp_path, capsys):
    (tmp_path / "one.json").write_text(extract.to_json(problem_of([(0, (), 5)], [0]), ["x"]))
    (tmp_path / "best_known.json").write_text(json.dumps({"one.json": {"best_cost": 4}}))
    compare(tmp_path, time_limit=10)
    out = capsys.readouterr().out
    assert "| one.json | 1 | 4 | 5 | yes |" in out
    assert "Most above the best known cost: 25.00%" in out

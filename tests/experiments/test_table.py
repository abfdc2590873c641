import csv

import pytest

from egraph.experiments import Table


def written(rows, folder):
    Table(rows).to_csv(folder / "table.csv")
    with (folder / "table.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ['a "b", c', "tab\there", "two\nlines", "a\rb", "<b>é</b>"])
def test_names_come_back_from_csv_as_they_were(name, tmp_path):
    rows = written([{"model": name, "saving": -1.5, "cost": None}], tmp_path)
    assert rows == [["model", "saving", "cost"], [name, "-1.5", ""]]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1+1", " =1+1"])
def test_a_name_is_never_a_formula(name, tmp_path):
    assert written([{"model": name}], tmp_path)[1] == [f"'{name}"]


def test_text_has_a_line_for_each_row_and_no_control_characters():
    table = Table([{"model": "a\n\x1b", "cost": 1234.5, "ops": 7}, {"model": "b", "cost": None}])
    assert table.show("model", "cost").splitlines() == [
        "model       cost",
        r"'a\n\x1b'  1,234",
        "b",
    ]


def test_a_table_without_rows_is_empty_text(tmp_path):
    assert (str(Table()), written([], tmp_path)) == ("", [])

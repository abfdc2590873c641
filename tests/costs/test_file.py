import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import egraph
from benchmarks.folders import BUNDLED
from egraph import InputError
from egraph.cli.commands import app
from egraph.costs import file as cost_file
from egraph.costs.lookup import cost_model
from tests.costs.enodes import enode, matmul, view

VERSION_1 = Path(__file__).with_name("version_1.toml")


def cast(source, result, size=10):
    return enode("Cast", "cast", view(source, size), view(result, size))


def convolution(op):
    return enode(op, "conv", *[view("f32", 1, 1, 1, 1)] * 3)


@pytest.mark.parametrize(
    ("node", "cost"),
    [
        (enode("Relu", "relu", view("f32", 10), view("f32", 10)), 100 + 80 / 2),
        (matmul("f32", 2, 2, 2), 100 + 48 / 2 + 16 / 4),
        (matmul("bf16", 2, 2, 2), 100 + 24 / 2 + 16 / 8),
        (convolution("Conv"), 100 + 12 / 2 + 2 / 4),
        (convolution("ConvTranspose"), 100 + 12 / 2),
        (cast("f32", "f16"), 10 + 3 * 10),
        (cast("f32", "bf16"), 100 + 60 / 2),
        (cast("f64", "f16"), 100 + 100 / 2),
        (cast("f32", "i32", 125_000), 100 + 4 * 1_000_000),
        (enode("Cast", "cast", view("f16", 9), view("f32", 9), is_constant=True), 100 / 1024),
    ],
)
def test_a_version_1_file_keeps_its_meaning(node, cost):
    assert cost_model(VERSION_1)(node) == cost


def test_a_written_table_reads_back_the_same(tmp_path):
    table = cost_model(str(VERSION_1))
    cost_file.write(table, tmp_path / "copy")
    assert cost_model(str(tmp_path / "copy")) == table


def test_a_file_as_users_save_it_means_the_same(tmp_path):
    text = VERSION_1.read_text().replace("per_", "Per_").replace('"f16"', '"Float16"')
    text = text.replace("onnx.Conv", "ONNX.conv").replace("\n", "\r\n")
    (tmp_path / "COSTS.TOML").write_bytes(text.encode("utf-8-sig"))
    assert cost_model(str(tmp_path / "COSTS.TOML")) == cost_model(VERSION_1)


def test_the_command_optimizes_under_a_table(tmp_path):
    model, output = BUNDLED / "resnet_bf16.onnx", tmp_path / "out.onnx"
    line = ["optimize", model, "-o", output, "-t", "onnxruntime-cpu", "--cost", VERSION_1, "--json"]
    summary = json.loads(CliRunner().invoke(app, list(map(str, line))).stdout)
    assert summary["optimal"]
    assert summary["cost"] == egraph.score(output, "onnxruntime-cpu", VERSION_1)
    assert summary["cost"] != egraph.score(output, "onnxruntime-cpu", "traffic")


TOP = "version = 1\nper_op = 1\n"
ROW = f"{TOP}[[row]]\nops = 'add'\nper_byte = 1\n\n[[row]]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: a cost table starts with `version = 1`"),
        ("verison = 1", ":1: unknown key 'verison'. Did you mean 'version'?"),
        ("\nversion = 2\nnew = 1", ":2: this castopt reads cost tables of version 1, not 2"),
        ("version = 1\nfolds_constants = true", ":2: unknown key 'folds_constants'. Is this a"),
        ("version = 1\nper_byte = 1", ":1: give the cost of running an op at all"),
        ("version = 1\nper_op = 0", ":2: 'per_op' must be above 0"),
        (TOP + "per_bytes = 1", ":3: unknown key 'per_bytes'. Did you mean 'per_byte'?"),
        (TOP + "PER_OP = 2", "'per_op' is given twice"),
        (TOP + "per_byte = ", "not valid TOML"),
        (TOP + "row = " + "[" * 5000, "nest too deeply"),
        (TOP + "[row]\nper_op = 1", ":3: 'row' must be tables headed [[row]]"),
        (TOP + "row = [1]", ":3: 'row' must be tables headed [[row]]"),
        ("#" * 5_000_000, "4 MiB at most"),
        *[
            (f"{ROW}per_byte = {price}", ":8: 'per_byte' must be a finite number that is 0 or more")
            for price in ("-1", "nan", "inf", "'1'", "true", "[1]", "9" * 400)
        ],
        (ROW + "ops = 'add'", ":7: a row needs at least one of per_op"),
        (ROW + "per_op = 1\nop = 'add'", ":9: unknown key 'op'. Did you mean 'ops'?"),
        (ROW + "per_op = 1\nops = 'matmull'", ":9: unknown op or kind 'matmull'. Did you mean"),
        (ROW + "per_op = 1\nops = ['Where']", "Did you mean 'onnx.Where'?"),
        (ROW + "per_op = 1\nops = []", ":9: 'ops' is empty"),
        (ROW + "per_op = 1\ndtypes = ['f32',\n'bf166']", ":10: unknown dtype 'bf166'. Did you"),
        (ROW + "per_op = 1\nto = 'f166'", ":9: unknown dtype 'f166'. Did you mean 'f16'?"),
        (
            ROW + "per_op = 1\nmin_bytes = -1",
            ":9: 'min_bytes' must be a whole number that is 0 or more",
        ),
        (ROW + "per_op = 1\nmin_bytes = '1 MB'", ":9: 'min_bytes' must be a whole number"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_file_is_refused_with_its_line(text, message, tmp_path):
    path = tmp_path / "costs.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{re.escape(message)}"):
        cost_model(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("rooflin", "Did you mean 'roofline'"), ("gone.toml", "gone.toml: No such file")],
)
def test_a_name_that_stands_for_nothing_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        cost_model(name)


@pytest.mark.parametrize(
    ("condition", "matched"),
    [
        ("axes = [-3, -1, -2]", ["1,0", "0,1,3,2"]),
        ("axes = [-1, -3, -2]", ["0,3,1,2"]),
        ("min_nhwc = [1, 2, 1, 8]", ["0,1,3,2", "0,3,1,2"]),
    ],
)
def test_a_row_can_turn_on_axes_and_sizes_whatever_the_rank(tmp_path, condition, matched):
    path = tmp_path / "costs.toml"
    path.write_text(f"version = 1\nper_op = 1\n[[row]]\n{condition}\nper_pixel = 10\n")
    for perm, shape, pixels in (
        ("1,0", [4, 8], 4),
        ("0,1,3,2", [1, 2, 4, 8], 8),
        ("0,3,1,2", [1, 2, 4, 8], 8),
    ):
        graph = egraph.GraphBuilder()
        y = graph.input("x", "i8", shape).transpose(*map(int, perm.split(",")))
        assert egraph.score(graph.build(y=y), "any", path) == 1 + 10 * pixels * (perm in matched)


def test_a_target_names_its_own_table_from_its_own_folder(tmp_path):
    (tmp_path / "costs.toml").write_text('version = 1\nunit = "ticks"\nper_op = 7\n')
    (target := tmp_path / "chip.toml").write_text(
        'version = 1\nextends = "any"\ncost = "costs.toml"'
    )
    graph = egraph.GraphBuilder()
    model = graph.build(y=-graph.input("x", "i8", [4]))
    result = egraph.optimize(model, target)
    assert (result.cost, result.summary().cost_unit) == (7, "ticks")
    assert egraph.optimize(model, target, cost="traffic").cost == 1024 + 8

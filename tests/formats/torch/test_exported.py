"""What surrounds the graph: the signature, shapes, metadata, constants and files."""

import subprocess
import sys

import pytest
import torch
from torch.export import Dim
from torch.export.graph_signature import InputKind

import egraph
from tests.formats.torch.programs import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    assert_same_bits,
    calls,
    casts,
    export,
    noise,
    optimized,
    reloaded,
    run,
)


class Block(torch.nn.Module):
    def forward(self, x):
        return x.float().t().half()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.weight = torch.nn.Parameter(torch.ones(3, dtype=F16))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x, *, times):
        self.count += 1
        y = self.block(x) + self.weight.float().half()
        return {"sum": y * times, "none": None, "input": x}


def exported_model(**options):
    return torch.export.export(Model(), (noise(3, 2, dtype=F16),), {"times": 2}, **options)


@pytest.mark.parametrize("functional", [False, True])
def test_signature_and_state_survive(functional):
    program = exported_model().run_decompositions() if functional else exported_model()
    before = str(program)
    result = egraph.optimize(program, "ascend-910b").model
    assert str(program) == before
    assert result.graph_signature == program.graph_signature
    assert result.call_spec == program.call_spec

    module, x = reloaded(result).module(), noise(3, 2, dtype=F16)
    module.load_state_dict({"weight": torch.full((3,), 5.0), "count": torch.tensor(7.0)})
    assert_same_bits(module(x, times=2), {"sum": (x.t() + 5) * 2, "none": None, "input": x})
    assert module.count == 8


def test_every_node_has_its_origin_and_a_true_val():
    program = exported_model()
    result = egraph.optimize(program, "ascend-910b").model
    interpreter = torch.fx.Interpreter(result.graph_module, garbage_collect_values=False)
    interpreter.run(*result.state_dict.values(), noise(3, 2, dtype=F16), 2)
    written = [node for node in result.graph.nodes if node.op == "call_function"]
    assert len(written) > 3
    for node in written:
        real, fake = interpreter.env[node], node.meta["val"]
        assert (fake.dtype, fake.shape, fake.stride()) == (real.dtype, real.shape, real.stride())
        assert node.meta["nn_module_stack"]
        assert "forward" in node.meta["stack_trace"]


def test_preserved_submodule_signatures_can_be_unflattened():
    result = egraph.optimize(exported_model(preserve_module_call_signature=("block",))).model
    x = noise(3, 2, dtype=F16)
    assert casts(result) == 0
    assert_same_bits(torch.export.unflatten(result)(x, times=2), Model()(x, times=2))


def test_a_preserved_submodule_may_turn_out_to_return_its_parameter():
    class Weight(Model):
        def forward(self, x):
            return self.weight.float().half()

    model, x = torch.nn.Sequential(Weight(), torch.nn.ReLU()), noise(3, dtype=F16)
    result = optimized(export(model, x, preserve_module_call_signature=("0",)), x)
    assert casts(result) == 0
    assert_same_bits(torch.export.unflatten(result)(x), model(x))


def test_dynamic_shapes_survive(tmp_path):
    def function(x):
        rows, columns = x.shape[:2]
        y = x.float().transpose(0, 1).reshape(columns * rows, 4).bfloat16()
        return (y + y).view(rows, -1) / columns, x.float()[0].reshape(-1).bfloat16() * 3

    dims = {0: Dim("rows", min=2, max=9), 1: Dim("columns", min=2, max=50)}
    program = export(function, noise(3, 5, 4, dtype=BF16), dynamic_shapes=((dims,),))
    torch.export.save(program, tmp_path / "in.pt2")
    egraph.optimize(tmp_path / "in.pt2", "ascend-910b").save(tmp_path / "out.pt2")
    result = torch.export.load(tmp_path / "out.pt2")
    assert egraph.check(result, "ascend-910b").ok
    assert str(result.range_constraints) == str(reloaded(program).range_constraints)
    x = noise(7, 11, 4, dtype=BF16)
    assert_same_bits(run(result, x), function(x))
    with pytest.raises(AssertionError, match="<= 9"):
        run(result, noise(10, 5, 4, dtype=BF16))


def test_sizes_that_depend_on_data_survive():
    def function(x):
        chosen = x[x > 0]
        return chosen.float().unsqueeze(0).bfloat16() + 1

    result = optimized(function, noise(9, dtype=BF16), target="ascend-910b")
    x = noise(9, dtype=BF16, seed=1)
    assert_same_bits(run(reloaded(result), x), function(x))


def test_a_folded_constant_takes_the_place_of_the_old_one():
    table = torch.tensor([1.5, 2.5, 3.5], dtype=BF16)
    x = noise(3, dtype=BF16)
    result = reloaded(optimized(lambda x: x + table, x, target="ascend-910b"))
    assert [constant.dtype for constant in result.constants.values()] == [F32]
    specs = result.graph_signature.input_specs
    assert [spec.kind for spec in specs] == [InputKind.CONSTANT_TENSOR, InputKind.USER_INPUT]
    assert_same_bits(run(result, x), x + table)


@pytest.mark.parametrize("name", ["c_to", "c_to_1"])
def test_a_new_constant_does_not_take_the_name_of_an_attribute(name):
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = noise(3, dtype=F16)
            setattr(self, name, noise(3, seed=1))

        def forward(self, x):
            return (x + self.table.float()) * getattr(self, name)

    assert casts(reloaded(optimized(Scaled(), noise(3, seed=2)))) == 0


def test_casts_sit_inside_the_branches_that_need_them():
    def function(x):
        return torch.cond(x.amax() > 0, lambda y: y + 1, lambda y: y * 0.1, (x,))

    x = noise(4, dtype=F16).abs()
    result = reloaded(optimized(function, x, target="ascend-910b"))
    assert "aten._to_copy.default" not in calls(result)
    assert casts(result) == 4
    assert_same_bits(run(result, -x), -x * 0.1)


def test_a_constant_that_a_branch_gains_is_passed_in():
    def function(x):
        def with_table(y):
            return y + (torch.arange(4).to(F64) / 3).float()

        return torch.cond(x.amax() > 0, with_table, torch.neg, (x,))

    x = noise(4).abs()
    result = reloaded(optimized(function, x, target="TOSA-1.0+INT+FP"))
    assert result.constants
    assert_same_bits(run(result, -x), x)


def test_each_branch_gets_its_own_constants():
    def function(x):
        def with_table(divisor):
            return lambda y: y + (torch.arange(4).to(F64) / divisor).float()

        return torch.cond(x.amax() > 0, with_table(3), with_table(7), (x,))

    x = noise(4).abs()
    result = reloaded(optimized(function, x, target="TOSA-1.0+INT+FP"))
    assert len(result.constants) == 2
    assert_same_bits(run(result, -x), function(-x))


def test_io_dtypes_retype_the_inputs_and_their_examples():
    program = export(lambda x: x + 1, noise(4, dtype=BF16))
    result = reloaded(egraph.optimize(program, io_dtypes={"*": "f32"}).model)
    assert result.example_inputs[0][0].dtype == F32
    assert_same_bits(run(result, noise(4)), (noise(4).bfloat16() + 1).float())


def test_a_program_that_cannot_be_improved_comes_back_unchanged():
    program = export(lambda x, y: x + y, noise(4, dtype=I32), noise(4))
    assert str(egraph.optimize(program).model) == str(program)


def test_extra_files_survive_and_two_runs_give_the_same_graph(tmp_path):
    torch.export.save(exported_model(), tmp_path / "in.pt2", extra_files={"notes.txt": "hello"})
    for name in ("a.pt2", "b.pt2"):
        egraph.optimize(tmp_path / "in.pt2").save(tmp_path / name)
    extra_files = {"notes.txt": ""}
    torch.export.load(tmp_path / "a.pt2", extra_files=extra_files)
    assert extra_files == {"notes.txt": "hello"}
    assert (tmp_path / "a.pt2").read_bytes() == (tmp_path / "b.pt2").read_bytes()


@pytest.mark.parametrize("write", [lambda path: path.write_text("text"), None])
def test_a_file_that_is_no_exported_program_is_refused(tmp_path, write):
    path = tmp_path / "model.pt2"
    write(path) if write else torch.save(Model().state_dict(), path)
    with pytest.raises(egraph.InputError, match=r"model\.pt2.*torch\.export\.save"):
        egraph.optimize(path)


def test_a_module_must_be_exported_first():
    with pytest.raises(egraph.InputError, match="Export it first"):
        egraph.optimize(Model())


def test_without_torch_the_error_says_what_to_install(tmp_path):
    (tmp_path / "model.pt2").write_text("text")
    script = "import sys; sys.modules['torch'] = None; from egraph.cli import main; main()"
    command = [sys.executable, "-c", script, "check", tmp_path / "model.pt2", "--target", "any"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 2
    assert "pip install torch" in finished.stderr

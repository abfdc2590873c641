import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_ir
import pytest
from onnx import numpy_helper

import egraph
from egraph.errors import InputError
from egraph.formats import read
from egraph.formats.onnx import storage, wire
from egraph.ir import DType
from tests.formats.onnx.graphs import constant, model_of, run

SIZE = 20_000
W = np.arange(SIZE, dtype=np.float32)
ZEROS = np.zeros(SIZE, np.float32)


def weighted_model():
    model = model_of(f"(float[{SIZE}] x) => (float[{SIZE}] y) {{ t = Add(x, v) y = Add(t, w) }}")
    model.graph.initializer.extend(numpy_helper.from_array(W, name) for name in "vw")
    model.graph.initializer[0].doc_string = "comes after the bytes"
    return model


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "in" / "model.onnx"
    path.parent.mkdir()
    onnx.save(weighted_model(), path, save_as_external_data=True, location="model.onnx.data")
    return path


def with_new_weight(program, value=None):
    """The model then gives x + 3 W."""
    (graph,) = program.graphs
    first, last = graph.nodes
    operands = [last.operands[0], value or constant(2 * W, DType.F32)]
    return [replace(graph, nodes=[first, replace(last, operands=operands)])]


def factor(path):
    onnx.checker.check_model(path, full_check=True)
    (y,) = run(path, x=ZEROS)
    np.testing.assert_array_equal(y, y[1] * W)
    return y[1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_embedded_weights_are_written_as_protobuf_would(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weighted_model(), path)
    program = read(path)
    program.save(with_new_weight(program), path)
    assert factor(path) == 3
    assert contents(tmp_path) == {"model.onnx": onnx.load(path).SerializeToString()}
    program.save(program.graphs, path)
    assert path.read_bytes() == weighted_model().SerializeToString()


def test_an_output_stands_alone_and_is_the_same_each_time(external, tmp_path):
    first, second = tmp_path / "a" / "out.onnx", tmp_path / "b" / "out.onnx"
    for folder in (first.parent, second.parent):
        folder.mkdir()
    program = read(external)
    program.save(with_new_weight(program), first)
    shutil.rmtree(external.parent)
    assert factor(first) == 3
    program = read(first)
    program.save(program.graphs, second)
    assert contents(first.parent) == contents(second.parent)
    assert first.stat().st_size < 1000


def test_writing_over_the_input_spares_a_copy_that_shares_its_weights(external):
    backup = shutil.copy(external, external.with_name("backup.onnx"))
    program = read(external)
    program.save(with_new_weight(program), external)
    assert (factor(external), factor(backup)) == (3, 2)
    shutil.copy(external, backup)
    program.save(program.graphs, external)
    assert (factor(external), factor(backup)) == (2, 3)


def test_the_output_cannot_be_the_weights_file(external):
    program = read(external)
    with pytest.raises(InputError, match="holds the model's weights"):
        program.save(program.graphs, f"{external}.data")
    assert factor(external) == 2


@pytest.mark.parametrize("successes", [0, 1])
def test_a_full_disk_leaves_the_folder_as_it_was(external, monkeypatch, successes):
    before, program, remaining = contents(external.parent), read(external), [None] * successes

    def fsync(_):
        if not remaining:
            raise OSError(errno.ENOSPC, "No space left on device")
        remaining.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match=r"model\.onnx: cannot write here: No space"):
        program.save(with_new_weight(program), external)
    assert contents(external.parent) == before


def test_the_folder_holds_a_whole_model_at_every_step_of_a_save(external, monkeypatch):
    program, seen, rename = read(external), [], Path.replace

    def watched(draft, final):
        seen.append(factor(external))
        rename(draft, final)
        seen.append(factor(external))

    monkeypatch.setattr(Path, "replace", watched)
    program.save(with_new_weight(program), external)
    assert seen == [2, 2, 2, 3]


def test_an_output_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_EMBEDDED_BYTES", W.nbytes)
    model = weighted_model()
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].float_data.extend(W)
    program, path = read(model), tmp_path / "out.onnx"
    program.save(with_new_weight(program), path)
    assert path.stat().st_size < 1000
    assert factor(path) == 3


def test_tied_weights_stay_tied(external, tmp_path):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[1].external_data[1].value = "0"
    external.write_bytes(model.SerializeToString())
    program = read(external)
    program.save(program.graphs, tmp_path / "out.onnx")
    assert [path.stat().st_size for path in tmp_path.glob("*.data")] == [W.nbytes]


@pytest.mark.parametrize("load", [Path, onnx_ir.load])
def test_a_built_model_finds_its_external_weights(external, tmp_path, load):
    program = read(load(external))
    onnx_ir.save(program.build(with_new_weight(program)), tmp_path / "a.onnx", external_data="a")
    program.save(with_new_weight(program), tmp_path / "b.onnx")
    assert factor(tmp_path / "a.onnx") == factor(tmp_path / "b.onnx") == 3


def test_an_ir_model_finds_weights_that_only_constant_nodes_have(tmp_path):
    model = weighted_model()
    for tensor in model.graph.initializer:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        )
    del model.graph.initializer[:]
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, convert_attribute=True)
    program = read(onnx_ir.load(tmp_path / "in.onnx"))
    program.save(program.graphs, tmp_path / "out.onnx")
    assert factor(tmp_path / "out.onnx") == 2


def test_packed_constants_are_written_and_read(tmp_path):
    program, codes = read(weighted_model()), (W % 16 - 8).astype(ml_dtypes.int4)
    program.save(with_new_weight(program, constant(codes, DType.I4)), tmp_path / "out.onnx")
    tensor = onnx.load(tmp_path / "out.onnx").graph.initializer[-1]
    np.testing.assert_array_equal(numpy_helper.to_array(tensor), codes, strict=True)
    nodes = read(tmp_path / "out.onnx").graphs[0].nodes
    (loaded,) = (v.load() for node in nodes for v in node.reads() if v.dtype is DType.I4)
    np.testing.assert_array_equal(loaded, codes, strict=True)


def test_missing_weights_are_refused(external):
    Path(f"{external}.data").unlink()
    with pytest.raises(InputError, match=r"model\.onnx: cannot read its weights, .*onnx\.data"):
        read(external)


def test_short_weights_are_refused(external):
    os.truncate(f"{external}.data", 2 * W.nbytes - 1)
    with pytest.raises(InputError, match=r"onnx\.data is cut short"):
        read(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(external, tmp_path, way):
    outside = Path(f"{external}.data").rename(tmp_path / "outside")
    (external.parent / "link").symlink_to(outside)
    relocate(external, {"relative": "../outside", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(InputError, match="outside the model's folder"):
        read(external)


def test_a_cache_of_links_to_blobs_is_read(external, tmp_path):
    blobs = tmp_path / "blobs"
    blobs.mkdir()
    for number, path in enumerate(list(external.parent.iterdir())):
        path.symlink_to(path.rename(blobs / str(number)))
    program = read(external)
    program.save(program.graphs, tmp_path / "out.onnx")
    assert factor(tmp_path / "out.onnx") == 2


MEASURE = """
import sys
from pathlib import Path
from egraph.formats import read
program = read(sys.argv[1])
program.save(program.graphs, sys.argv[1])
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.slow
def test_weights_of_over_2_gb_are_streamed(tmp_path):
    count, path = 600_000_000, tmp_path / "model.onnx"
    model = model_of(f"(float x) => (float[{count}] y) {{ y = Add(x, w) }}")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[count], data_location=1)
    weight.external_data.add(key="location", value="data")
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "data").open("wb") as file:
        file.truncate(4 * count)
    kilobytes = int(subprocess.check_output([sys.executable, "-c", MEASURE, path]))
    (written,) = tmp_path.glob("*.data")
    size = written.stat().st_size
    written.unlink()
    assert (size, kilobytes < 200_000) == (4 * count, True)


def test_a_number_that_never_ends_is_not_protobuf():
    with pytest.raises(ValueError, match="cut short"):
        wire.edit_initializers(b"\x08" + b"\x80" * 10, lambda _: None)


def test_an_input_may_be_overwritten_once_it_is_optimized(tmp_path):
    onnx.save(weighted_model(), source := tmp_path / "in.onnx")
    result = egraph.optimize(source)
    source.write_bytes(b"")
    result.save(tmp_path / "out.onnx")
    assert factor(tmp_path / "out.onnx") == 2


def test_weights_left_in_the_input_are_written_from_there(tmp_path, monkeypatch):
    onnx.save(weighted_model(), tmp_path / "in.onnx")
    monkeypatch.chdir(tmp_path)
    result = egraph.optimize("in.onnx", copy_weights=False)
    monkeypatch.chdir(tmp_path.parent)
    result.save(tmp_path / "out.onnx")
    assert factor(tmp_path / "out.onnx") == 2
    np.testing.assert_array_equal(result.model.graph.initializers["w"].const_value.numpy(), W)


def test_weights_left_in_an_input_that_then_changes_are_refused(tmp_path):
    onnx.save(model := weighted_model(), source := tmp_path / "in.onnx")
    os.utime(source, (0, 0))
    result = egraph.optimize(source, copy_weights=False)
    model.graph.initializer[1].raw_data = ZEROS.tobytes()
    onnx.save(model, source)
    with pytest.raises(InputError, match="changed since it was read"):
        result.save(tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == [source]


def test_a_model_saved_through_a_link_has_its_weights_by_either_name(external, tmp_path):
    link, real = tmp_path / "links" / "out.onnx", tmp_path / "store" / "real.onnx"
    for path in (link, real):
        path.parent.mkdir()
    link.symlink_to(real)
    program = read(external)
    program.save(program.graphs, link)
    assert link.is_symlink()
    assert factor(link) == factor(real) == factor(external)

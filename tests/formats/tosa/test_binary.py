"""Flatbuffers and bytecode, judged by Arm's tools: the translator and the reference model."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import egraph
from egraph import InputError, formats
from tests.formats.tosa.mlir_tools import opt, read
from tests.formats.tosa.models import function
from tests.formats.tosa.test_fusion import CONSTANTS, product, widened

TOOLS = ("tosa-translate", "tosa-opt", "tosa_reference_model", "vela")
needs_tools = pytest.mark.skipif(
    not (all(map(shutil.which, TOOLS)) or os.environ.get("CASTOPT_REQUIRE_ORACLES")),
    reason="tosa-tools or ethos-u-vela is not on the PATH",
)

SHAPE = (1, 16, 8, 32)
TEXT = function(
    "%x: i8[1,16,8,32]",
    *CONSTANTS,
    "%c = const 37 -> i8[1,1,1,1]",
    "%t = transpose %x {perms = array<i32: 0, 3, 1, 2>} -> i8[1,32,16,8]",
    *product("%v", "%t", "%c", "1,32,16,8", "1,1,1,1"),
    "%y = transpose %v {perms = array<i32: 0, 2, 3, 1>} -> i8[1,16,8,32]",
    "%y",
)


def call(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def flatbuffer(tmp_path_factory):
    """Of TOSA 1.0, with names for its ends, and made without castopt."""
    named = TEXT.replace("xi8>) -> (", 'xi8> {tosa.tensor_name = "image"}) -> (', 1)
    named = named.replace("xi8>) {", 'xi8> {tosa.tensor_name = "scores"}) {', 1)
    attach = "--tosa-attach-target=specification_version=1.0"
    text = call("tosa-opt", attach, text=opt(named, "--mlir-print-op-generic"))
    path = tmp_path_factory.mktemp("flatbuffer") / "model.tosa"
    call(
        "tosa-translate", "--serialize", "--retain-graph-input-output-names", "-o", path, text=text
    )
    return path


def reference(model, folder, names=("image", "scores")):
    np.save(folder / "x.npy", np.random.default_rng(0).integers(-128, 128, SHAPE, np.int8))
    result = f"{model.name}.npy"
    call(
        *("tosa_reference_model", "--tosa_file", model),
        *("--flatbuffer_dir", folder, "--output_dir", folder),
        *("--ifm_name", names[0], "--ifm_file", "x.npy", "--ofm_name", names[1]),
        *("--ofm_file", result),
    )
    return np.load(folder / result).tolist()


def kinds(path):
    return [node.op.name for node in formats.read(path).graphs[0].nodes]


@needs_tools
@pytest.mark.parametrize("suffix", [".tosa", ".mlirbc", ".mlir"])
def test_each_form_keeps_the_bits_the_names_and_the_version(flatbuffer, tmp_path, suffix):
    first, last = tmp_path / f"first{suffix}", tmp_path / "last.tosa"
    egraph.optimize(flatbuffer, "ethos-u85", cost="ethos-u85").save(first)
    call(
        "tosa-translate", "--deserialize" if suffix == ".tosa" else "--serialize", first, "-o", last
    )
    assert "transpose" not in kinds(first)

    egraph.optimize(first, "ethos-u85", cost="ethos-u85").save(last)
    assert reference(last, tmp_path) == reference(flatbuffer, tmp_path)
    assert 'tosa.fbs_version = "1.0.0"' in call("tosa-translate", "--deserialize", last)


@needs_tools
def test_the_syntax_of_llvm_22_becomes_a_flatbuffer(flatbuffer, tmp_path):
    text, output = tmp_path / "model.mlir", tmp_path / "output.tosa"
    text.write_text(TEXT)
    egraph.optimize(text, "ethos-u85", cost="ethos-u85").save(output)
    names = "TosaInput_0", "TosaOutput_0"
    assert reference(output, tmp_path, names) == reference(flatbuffer, tmp_path)


@needs_tools
@pytest.mark.parametrize("flags", [(), ("--mlir-print-op-generic",)], ids=["custom", "generic"])
def test_both_versions_of_mlir_read_the_text_that_is_saved(tmp_path, flags):
    truths = np.random.default_rng(0).integers(0, 2, 128).astype(bool)
    mask = f"%mask = const {str(truths.tolist()).lower()} -> i1[128]"
    lines = *CONSTANTS, mask, "%s = select %mask, %a, %b -> i8[128]"
    text = opt(
        function("%a: i8[128], %b: i8[128]", *lines, widened("%y", "%s", "128"), "%y"), *flags
    )
    assert 'dense<"0x' in text
    egraph.optimize(read(text)).save(path := tmp_path / "model.mlir")
    opt(path.read_text())
    call("tosa-translate", "--serialize", path, "-o", flat := tmp_path / "model.tosa")
    assert np.array_equal(formats.read(flat).graphs[0].nodes[0].operands[0].load(), truths)


@needs_tools
@pytest.mark.parametrize("suffix", [".tosa", ".mlirbc"])
def test_a_file_that_is_cut_short_is_refused(flatbuffer, tmp_path, suffix):
    egraph.optimize(flatbuffer).save(path := tmp_path / f"model{suffix}")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=rf"model\{suffix}: tosa-\w+ cannot read this model"):
        formats.read(path)


@needs_tools
def test_what_a_flatbuffer_cannot_hold_leaves_no_file(tmp_path):
    text = tmp_path / "model.mlir"
    model = function("%x: f32[2]", "%y = abs %x -> f32[2]", "%y")
    text.write_text(model.replace("tosa.abs %x", '"my.abs"(%x)'))
    with pytest.raises(InputError, match="tosa-translate cannot write this model"):
        egraph.optimize(text).save(tmp_path / "output.tosa")
    assert list(tmp_path.iterdir()) == [text]


def test_without_the_tools_the_error_says_how_to_install_them(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (path := tmp_path / "model.tosa").write_bytes(b"\0\0\0\0TOSA")
    with pytest.raises(InputError, match=r"needs Arm's tosa-translate .*pipx install 'tosa-tools"):
        formats.read(path)

"""A full disk, a signal, or an output that names the input."""

import os
import signal
import tempfile
from pathlib import Path

import onnx
import pytest

import egraph
from tests.robustness.command import assert_refused, capped, castopt, castopt_process, contents
from tests.robustness.models import MLIR, onnx_model, weighted_model

#: Preludes that call `stop()` at the worst moments.
MOMENTS = {
    "before the rename": "os.fsync = lambda file: stop()",
    "in the first imports": """
import sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "typer" and stop())
""",
    "in an import that hides it": """
import egraph
def optimize(*args, **kwargs):
    try:
        stop()
    except BaseException as error:
        raise ImportError("initialization failed") from error
egraph.optimize = optimize
""",
    "inside egglog": '''
from egraph.saturation.engine import Session
ENDLESS = """(relation count (i64)) (count 0) (ruleset counting)
    (rule ((count n)) ((count (+ n 1))) :ruleset counting) (run-schedule (saturate counting))"""
def step(session, *rulesets):
    threading.Timer(0.2, stop).start()
    session._database.execute(ENDLESS)
Session._step = step
''',
}


def stopped(number, moment, model="good.onnx"):
    stop = f"""
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def stop():
    os.kill(os.getpid(), {number})
    time.sleep(60)
"""
    prelude = "\n".join([capped(CPU=30), stop, MOMENTS[moment]])
    return castopt_process("optimize", model, "-o", "out.onnx", "-t", "any", prelude=prelude)


@pytest.mark.parametrize(
    ("number", "moment"),
    [
        *((signal.SIGINT, moment) for moment in MOMENTS),
        *((n, "before the rename") for n in (signal.SIGTERM, signal.SIGHUP)),
    ],
)
def test_a_signal_ends_the_command_and_leaves_nothing(folder, number, moment):
    before = contents(folder)
    done = stopped(number, moment)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, "", "")
    assert contents(folder) == before
    assert not [*Path("temporary").iterdir()]


def test_a_kill_leaves_the_old_output(folder):
    before = contents(folder)
    assert stopped(signal.SIGKILL, "before the rename").returncode == -signal.SIGKILL
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ("optimize long.onnx -o out.onnx -t any", "out.onnx"),
        ("optimize long.mlir -o out.mlir -t any", "out.mlir"),
        ("optimize good.onnx -o out.onnx -t any --report page.html", "page.html"),
        ("lower-casts long.mlir -o out.mlir", "out.mlir"),
    ],
)
def test_a_full_disk_leaves_the_old_output(folder, line, culprit):
    model = onnx_model()
    model.doc_string = "long " * 1000
    onnx.save(model, "long.onnx")
    Path("long.mlir").write_text(f"// {model.doc_string}\n{MLIR}")
    before = contents(folder)
    # egglog 14 compiles the rules through a temporary file, so that comes before the cap.
    warm_up = "import egraph; egraph.optimize('good.onnx')"
    done = castopt_process(*line.split(), prelude=f"{warm_up}\n{capped(FSIZE=1000)}")
    assert_refused(done, culprit, "File too large")
    assert contents(folder) == before


def test_no_room_for_temporary_files_is_one_message(folder):
    line = "optimize good.onnx -o out.onnx -t any"
    before = contents(folder)
    assert_refused(castopt_process(*line.split(), prelude=capped(FSIZE=0)), "temporary")
    assert contents(folder) == before


def test_a_result_that_cannot_be_printed_is_one_message(folder):
    with Path("printed.toml").open("w") as file:
        done = castopt_process("targets", "ethos-u55", prelude=capped(FSIZE=100), stdout=file)
    assert_refused(done, "standard output")


def test_a_reader_that_has_gone_is_no_error_to_print(folder):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert castopt_process("targets", "any", stdout=pipe).stderr == ""


@pytest.mark.parametrize("name", ["good.onnx", "good.mlir", "weighted.onnx"])
def test_the_output_may_be_the_input(folder, name):
    onnx.save(weighted_model("w.data"), "weighted.onnx")
    Path("w.data").write_bytes(bytes(range(8)))
    copy = Path(name).with_stem("copy")
    copy.write_bytes(Path(name).read_bytes())
    Path(name).chmod(0o640)
    assert castopt("optimize", name, "-o", name, "-t", "any").returncode == 0
    assert Path(name).read_bytes() != copy.read_bytes()
    assert Path(name).stat().st_mode & 0o777 == 0o640
    assert egraph.verify(copy, name)


def test_an_output_that_is_a_link_stays_one(folder):
    Path("link.onnx").symlink_to("out.onnx")
    assert castopt("optimize", "good.onnx", "-o", "link.onnx", "-t", "any").returncode == 0
    assert Path("link.onnx").is_symlink()
    assert egraph.verify("good.onnx", "out.onnx")


@pytest.mark.parametrize(
    "line",
    [
        "optimize good.onnx -o out.onnx -t onnxruntime-cpu",
        "optimize good.mlir -o out.mlir -t TOSA-1.0+FP",
        "optimize good.mlir -o out.mlir -t TOSA-1.0+INT",
        "verify good.onnx good.onnx",
    ],
)
def test_no_temporary_file_is_left(folder, line):
    before = {*folder.rglob("*")}
    castopt(*line.split())
    assert Path(tempfile.gettempdir()).parent == folder
    assert {*folder.rglob("*")} == before


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("out.mlir", "End the name in .onnx"),
        ("out.PT2", "End the name in .onnx"),
        ("new/", "names a folder"),
        ("chip", "--target and --output name the same file"),
    ],
)
def test_an_output_that_would_mislead_or_destroy_is_refused(folder, output, cause):
    Path("chip").write_text('version = 1\nextends = "any"')
    before = contents(folder)
    assert_refused(castopt("optimize", "good.onnx", "-o", output, "-t", "chip"), cause)
    assert contents(folder) == before

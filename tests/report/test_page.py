import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
from onnx import helper
from typer.testing import CliRunner

import egraph
from egraph.cli.commands import app
from egraph.report.formatting import format_bytes
from egraph.report.reasons import Cause
from tests.formats.onnx.graphs import model_of

MODEL = Path(__file__).parents[2] / "examples" / "models" / "llama_bf16.onnx"
RUNTIME = "onnxruntime-cpu"
BF16 = onnx.TensorProto.BFLOAT16


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def written(tmp_path):
    def write(result):
        result.report(tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def chain(names, size=4):
    """A bf16 Exp from each name to the next."""
    nodes = [helper.make_node("Exp", [a], [b], name=b) for a, b in pairwise(names)]
    first, last = (helper.make_tensor_value_info(names[at], BF16, [size]) for at in (0, -1))
    model = model_of("() => () {}")
    model.graph.CopyFrom(helper.make_graph(nodes, "chain", [first], [last]))
    return model


def optimize(*arguments):
    return CliRunner().invoke(app, ["optimize", "-t", RUNTIME, *map(str, arguments)])


def test_the_page_has_the_summary_and_the_costliest_reason(written):
    result = egraph.optimize(MODEL, RUNTIME, ranges={"*": (0, 255)})
    page, summary = Page(written(result)), result.summary()
    for row in summary.table():
        assert " ".join(row).strip() in page.text
    assert all(note in page.text for note in summary.notes())
    assert result.explain()[0].reason.text in page.text
    assert "[1, seq, 64]" in page.text
    before, after = (format_bytes(tally.cast_bytes) for tally in (summary.before, summary.after))
    assert f"Cast before {before} after {after}" in page.text
    assert page.tags.count("svg") == page.tags.count("article") > 10


def test_the_page_refers_to_nothing_outside_itself(written):
    html = written(egraph.optimize(chain("xyz"), RUNTIME))
    assert Page(html).attributes.isdisjoint({"src", "href", "srcset", "xlink:href"})
    assert not re.search(r"<script|url\(|@import|://", html)


def test_repeated_layers_share_an_entry(written):
    short, long = (
        written(egraph.optimize(chain([f"v{at}" for at in range(count + 1)]), RUNTIME))
        for count in (10, 1000)
    )
    assert "999 casts" in Page(long).text
    assert Page(long).tags == Page(short).tags


def test_casts_that_all_differ_are_cut_off_and_counted(written):
    graph = egraph.GraphBuilder()
    outputs = {f"y{n}": graph.input(f"x{n}", "f16", [n]).cast("f32") for n in range(1, 101)}
    page = Page(written(egraph.optimize(graph.build(**outputs))))
    shown = page.tags.count("article")
    assert shown < 30
    assert "[100]" in page.text
    assert f"Not shown: {100 - shown} casts" in page.text


def test_a_picture_of_a_much_read_value_shows_the_op_at_fault(written):
    graph = egraph.GraphBuilder()
    wide = graph.input("x", "f16", [4]).cast("f32")
    outputs = {f"y{n}": wide.op("Less", n).op("Not") for n in range(40)}
    model = graph.build(**outputs, last=wide.op("Exp"))
    html = written(egraph.optimize(model, "any", rules=["chains"]))
    assert "39 more" in Page(html).text
    assert re.search(r'class="box culprit".*\n<title>Exp ', html)


def test_names_stay_text(written):
    hostile = ["</svg><script>x</script>", '" onload="x', "{{ 7 * 191 }}\t\n&amp;", "=é'<b>--> "]
    result = egraph.optimize(chain(hostile, size="<i>n"), RUNTIME)
    plain = egraph.optimize(chain("abcd", size="n"), RUNTIME)
    for render in (written, egraph.Result._repr_html_):
        page, expected = Page(render(result)), Page(render(plain))
        assert (page.tags, page.attributes) == (expected.tags, expected.attributes)
        assert "1337" not in page.text
    texts = "".join(Page(written(result)).texts)
    assert all(name in texts for name in [*hostile, "[<i>n]"])


def test_long_names_do_not_swell_the_page(written):
    result = egraph.optimize(chain([letter * 100_000 for letter in "xyz"]), RUNTIME)
    assert len(written(result)) < 50_000


def test_every_cause_of_a_cast_has_a_meaning_on_the_page():
    template = Path(egraph.__file__).parent / "report" / "templates" / "report.html"
    meant = re.findall(r'^  "(\w+)": ', template.read_text("utf-8"), re.MULTILINE)
    assert {*Cause} - {*meant} == {Cause.LAYOUT, Cause.ORDER, Cause.HOST}


@pytest.mark.parametrize(
    "text", ["(float[4] x) => (float[4] x) {}", "(float[0] x) => (float16[0] y) {y=Cast<to=10>(x)}"]
)
def test_a_model_that_moves_no_bytes_has_a_page(written, text):
    assert "nothing found is cheaper" in written(egraph.optimize(model_of(text)))


def test_a_notebook_gets_a_short_part_of_a_page():
    page = Page(egraph.optimize(MODEL, RUNTIME)._repr_html_())
    assert page.tags[0] == "div"
    assert page.tags.count("article") == 3


def test_the_command_writes_the_page_beside_one_json_object(tmp_path):
    run = optimize(MODEL, "-o", tmp_path / "out.onnx", "--report", tmp_path / "R.HTML", "--json")
    assert json.loads(run.stdout)["optimal"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["R.HTML", "out.onnx"]
    assert "llama_bf16.onnx" in Page((tmp_path / "R.HTML").read_text("utf-8")).text


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ("absent/report.html", "there is no folder"),
        (".", "not a regular file"),
        ("weights.onnx.data", "ends in .html"),
        ("out.html", "the same file"),
    ],
)
def test_a_bad_path_is_refused_before_the_model_is_read(tmp_path, report, cause):
    run = optimize("absent.onnx", "-o", tmp_path / "out.html", "--report", tmp_path / report)
    assert isinstance(run.exception, egraph.InputError)
    assert cause in str(run.exception)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_page(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.html"
    path.write_text("old")
    result = egraph.optimize(chain("xy"), RUNTIME)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(egraph.InputError, match="No space left"):
        result.report(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_the_template_library_is_imported_only_for_a_page():
    code = "import sys, egraph.cli.commands, egraph.api.result; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

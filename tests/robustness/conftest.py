import onnx
import pytest

from tests.robustness.models import MLIR, onnx_model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with good models, old outputs, and a folder for TMPDIR."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr("tempfile.tempdir", None)
    onnx.save(onnx_model(), "good.onnx")
    (tmp_path / "good.mlir").write_text(MLIR)
    for suffix in ("onnx", "mlir", "pt2"):
        (tmp_path / f"out.{suffix}").write_text("the old output")
    return tmp_path

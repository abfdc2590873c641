"""Saving a run with the versions and hardware behind it, and copying it into a page."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import cpuinfo

from egraph.files import replacing

from .oracles.tosa import MLIR_OPT

PACKAGES = [
    "castopt",
    "egglog",
    "executorch",
    "highspy",
    "onnx",
    "onnxruntime",
    "onnxruntime-ep-webgpu",
    "onnxscript",
    "onnxsim",
    "onnxslim",
    "torch",
]


def environment(program: str) -> dict[str, Any]:
    versions = {"Python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if shutil.which(MLIR_OPT):
        banner = subprocess.check_output([MLIR_OPT, "--version"], text=True)
        versions["MLIR"] = banner.partition("version")[2].split()[0]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    processor = cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
    return {
        "command": f"{program} {shlex.join(sys.argv[1:])}".strip(),
        "hardware": f"{processor}, {os.cpu_count()} cores, {memory / 2**30:.0f} GiB",
        "system": platform.system(),
        "versions": versions,
    }


def save(
    stem: Path,
    results: Sequence[Any],
    summary: str,
    details: str = "",
    program: str = "python -m benchmarks",
) -> None:
    """Write STEM.json, and STEM.md with `summary` first. A result is a dataclass or a dict."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    facts = environment(program)
    versions = ", ".join(" ".join(pair) for pair in facts["versions"].items())
    origin = f"From `{facts['command']}` on {facts['hardware']}, {facts['system']}; {versions}."
    document = {**facts, "summary": summary, "results": results}
    page = "\n\n".join(filter(None, [origin, summary, details])) + "\n"
    for suffix, text in ((".json", json.dumps(document, indent=1, default=asdict)), (".md", page)):
        with replacing(f"{stem}{suffix}") as file:
            file.write(text.encode())


def load(stem: Path) -> list[dict[str, Any]]:
    """The results that `save` wrote."""
    return list(json.loads(Path(f"{stem}.json").read_bytes())["results"])


def publish(folder: Path, page: Path) -> None:
    """Put the summary of each run NAME between the page's `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text("utf-8")
    for record in sorted(folder.glob("*.json")):
        before, start, rest = text.partition(f"<!-- {record.stem} -->\n")
        if start:
            origin = record.with_suffix(".md").read_text("utf-8").partition("\n")[0]
            parts = [json.loads(record.read_bytes())["summary"], origin]
            plot = record.with_suffix(".svg")
            if f"]({page.stem}/{plot.name})" in text:
                (page.parent / page.stem).mkdir(exist_ok=True)
                shutil.copyfile(plot, page.parent / page.stem / plot.name)
            text = before + start + "\n\n".join([*parts, rest[rest.index("<!-- end -->") :]])
    with replacing(page) as file:
        file.write(text.encode())

"""Saving a run with the versions and hardware behind it, and copying it into a page."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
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
    "nvidia-modelopt",
    "onnx",
    "onnxconverter-common",
    "onnxruntime",
    "onnxruntime-ep-webgpu",
    "onnxscript",
    "onnxsim",
    "onnxslim",
    "torch",
]
_BLOCK = re.compile(r"(?P<start><!-- (?P<name>\S+) (?:(?P<title>.+) )?-->)\n(?s:.*?)<!-- end -->")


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
    origin = f"From `{facts['command']}`, with {', '.join(_setting(facts))}."
    document = {**facts, "summary": summary, "results": results}
    page = "\n\n".join(filter(None, [origin, summary, details])) + "\n"
    for suffix, text in ((".json", json.dumps(document, indent=1, default=asdict)), (".md", page)):
        with replacing(f"{stem}{suffix}") as file:
            file.write(text.encode())


def load(stem: Path) -> list[dict[str, Any]]:
    """The results that `save` wrote."""
    return list(json.loads(Path(f"{stem}.json").read_bytes())["results"])


def publish(folder: Path, page: Path) -> None:
    """Put the summary of each run NAME between the page's `<!-- NAME -->` and `<!-- end -->`.

    `<!-- NAME TITLE -->` takes only the tables whose titles start so. Of a run's hardware and
    versions, those that the page states by itself are left out.
    """
    text = page.read_text("utf-8")
    own_words = " ".join(_BLOCK.sub("", text).split())

    def block(found: re.Match[str]) -> str:
        record = folder / f"{found['name']}.json"
        if not record.exists():
            return found[0]
        run, plot = json.loads(record.read_bytes()), record.with_suffix(".svg")
        if f"]({page.stem}/{plot.name})" in text:
            (page.parent / page.stem).mkdir(exist_ok=True)
            shutil.copyfile(plot, page.parent / page.stem / plot.name)
        parts = run["summary"].split("\n\n")
        if title := found["title"]:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [part for pair in pairs if pair[0].startswith(title) for part in pair]
        others = ", ".join(fact for fact in _setting(run) if fact not in own_words)
        origin = f"From `{run['command']}`{', with ' * bool(others)}{others}."
        return "\n\n".join([f"{found['start']}\n{parts[0]}", *parts[1:], origin, "<!-- end -->"])

    with replacing(page) as file:
        file.write(_BLOCK.sub(block, text).encode())


def _setting(run: Mapping[str, Any]) -> list[str]:
    return [run["hardware"], run["system"], *map(" ".join, run["versions"].items())]

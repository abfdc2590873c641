"""Runs a model with onnxruntime-web in headless Chromium, from a server on this machine."""

import json
import os
import subprocess
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from threading import Thread

HERE = Path(__file__).parent
RUNTIME = HERE / "node_modules" / "onnxruntime-web" / "dist"
CHROMIUM = [
    "chromium",
    "--headless",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # As root, Chromium does not start with its sandbox.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


def run_in_browser(model, inputs, folder):
    """Each output as a flat list of text, and the lines of the runtime's verbose log."""
    feeds = [
        {"name": name, "type": x.dtype.name, "data": x.ravel().tolist(), "dims": x.shape}
        for name, x in inputs.items()
    ]
    (folder / "inputs.json").write_text(json.dumps(feeds))
    (folder / "model.onnx").symlink_to(model)
    (folder / "index.html").symlink_to(HERE / "page.html")
    (folder / "dist").symlink_to(RUNTIME)
    results = Queue()

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()
            results.put(json.loads(body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        page = f"http://127.0.0.1:{server.server_port}/"
        with subprocess.Popen(
            [*CHROMIUM, f"--user-data-dir={folder / 'profile'}", page]
        ) as browser:
            try:
                result = results.get(timeout=120)
            finally:
                browser.terminate()
                server.shutdown()
    assert "error" not in result, result["error"]
    return result["outputs"], result["log"]

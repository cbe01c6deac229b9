"""A private JupyterLab and Notebook on the loopback interface, open in Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import Browser, Locator, expect, sync_playwright

PATIENCE_SECONDS = 60
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
# `make setup` puts it there.
IPYKERNEL_6 = Path(sys.prefix, "ipykernel6")

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


def find_chromium() -> str | None:
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


class Notebook:
    """An open notebook, with the errors and the outside requests that its page has made."""

    def __init__(self, browser: Browser, url: str, scale: float) -> None:
        self.url = url
        self.errors: list[str] = []
        self.outside_requests: list[str] = []
        self.page = browser.new_page(
            viewport={"width": 1400, "height": 1400}, device_scale_factor=scale
        )
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.page.on("console", self._on_console)
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        self.page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", self._refuse)
        self.page.goto(url)
        self._wait_for_kernel()
        # JupyterLab may complain while it starts, before any of our code is on the page.
        self.errors.clear()

    def cell(self, index: int) -> Locator:
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def run(self, index: int) -> None:
        """Start a cell, without waiting for it to end."""
        self.page.evaluate(
            "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index
        )
        self.command("notebook:run-cell")

    def command(self, name: str, **args: object) -> None:
        self.page.evaluate(
            "([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, args]
        )

    def reload(self) -> None:
        """Save the notebook and load the page again."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        self.page.reload()

    def close(self) -> None:
        self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        self.page.close()

    def _wait_for_kernel(self) -> None:
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def _on_console(self, message) -> None:
        if message.type == "error":
            self.errors.append(f"{message.text} ({message.location['url']})")

    def _refuse(self, route) -> None:
        self.outside_requests.append(route.request.url)
        route.abort()


class Lab:
    """A running server whose root is `folder`, and a browser."""

    def __init__(self, folder: Path, url: str, token: str, browser: Browser) -> None:
        self.folder = folder
        self._url, self._token, self._browser = url, token, browser

    def open(
        self, *cells: str, scale: float = 1, kernel: str = "python3", app: str = "lab"
    ) -> Notebook:
        """`kernel` may be "ipykernel6", and `app` "notebook"."""
        name = f"notebook-{secrets.token_hex(4)}"
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": kernel, "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        place = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        url = f"{self._url}{place}/{name}.ipynb?token={self._token}"
        return Notebook(self._browser, url, scale)


@contextmanager
def jupyterlab(folder: Path) -> Iterator[Lab]:
    """Run JupyterLab with all its state in `folder`, and this interpreter as its kernel."""
    state = folder / ".jupyter"
    kernel = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": kernel, "display_name": "Python 3", "language": "python"}
    _write_json(state / "data/kernels/python3/kernel.json", spec)
    path = os.pathsep.join(filter(None, [str(IPYKERNEL_6), os.environ.get("PYTHONPATH")]))
    _write_json(state / "data/kernels/ipykernel6/kernel.json", spec | {"env": {"PYTHONPATH": path}})
    for plugin, values in SETTINGS.items():
        _write_json(state / f"settings/@jupyterlab/{plugin}.jupyterlab-settings", values)
    token = secrets.token_hex(16)
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(state / "config"),
        "JUPYTER_PATH": str(state / "data"),
        "JUPYTER_DATA_DIR": str(state / "data"),
        "JUPYTER_RUNTIME_DIR": str(state / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(state / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(state / "workspaces"),
        "IPYTHONDIR": str(state / "ipython"),
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command += ["--JupyterNotebookApp.expose_app_in_browser=True"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    with (state / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=find_chromium(), args=CHROMIUM_FLAGS
            )
            yield Lab(folder, _wait_for_url(server, state), token, browser)
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _wait_for_url(server: subprocess.Popen, state: Path) -> str:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if "is running at" in (state / "server.log").read_text():
            # The file may be written a little later than the line.
            for info in (state / "runtime").glob("jpserver-*.json"):
                with suppress(json.JSONDecodeError):
                    return json.loads(info.read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(state / 'server.log').read_text()}")


def _write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))

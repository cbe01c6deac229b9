"""Make the pictures in docs/images from real runs. Needs Chromium on the PATH."""

import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent / "tests" / "widgets"))

from lab import jupyterlab  # noqa: E402

SETUP = """
import os
import workbench as wb
from workbench.kernels import cholesky, covariance, demo, log_likelihood

days, celsius = demo.temperatures()

def fit(n, tile=512):
    matrix = wb.empty((n, n), name="K")
    times, tiles = wb.register(days[:n].copy(), name="days").tiles(tile), matrix.tiles(tile)
    for j in range(len(times)):
        for i in range(j, len(times)):
            covariance(times[i], times[j], tiles[i, j], 25.0, 0.06, 1.0, 60.0, 1e-4)
    return log_likelihood(cholesky(matrix, tile=tile), celsius[:n] - celsius[:n].mean())

runtime = wb.Runtime(devices=["opencl"])
"""
# The first run compiles. The picture is of a runtime that has yet to measure its devices.
WARM_UP = """
fit(3072); runtime.close()
os.environ["WORKBENCH_MODELS_DIR"] = "no-models"
wb.Runtime(devices=["opencl"])
"""

# The run goes on while a picture is taken, so hold the page still at one moment late in it.
FREEZE = """() => {
    const count = (name) => Number(document.querySelector(`.wb-${name} b`)?.textContent);
    if (!(count("pending") > 0 && count("done") > 150)) return false;
    window.requestAnimationFrame = () => 0;
    return true;
}"""


RECORD = """
fit(3072); runtime.close()
with wb.Runtime(cpus=2, devices=["opencl"], memory_limit="32MiB"), wb.record() as run:
    fit(4096)
run.save("run.html")
"saved"
"""


def exported_page() -> None:
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab:
        notebook = lab.open(SETUP, RECORD)
        notebook.command("notebook:run-all-cells")
        notebook.cell(1).locator(".jp-OutputArea").get_by_text("saved").wait_for()
        page = notebook.page.context.browser.new_page(viewport={"width": 1300, "height": 600})
        page.goto(Path(folder, "run.html").as_uri())
        page.get_by_role("slider").fill("600")
        page.get_by_role("slider").blur()
        page.screenshot(path=DOCS / "images" / "page.png", full_page=True)
        notebook.close()


def dashboard() -> None:
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab:
        notebook = lab.open(SETUP, WARM_UP, "wb.dashboard()", "fit(6144)", scale=1.5)
        notebook.page.set_viewport_size({"width": 1200, "height": 2400})
        notebook.command("notebook:run-all-cells")
        notebook.page.wait_for_function(FREEZE, polling=50)
        box = notebook.page.evaluate(
            "document.querySelector('.wb-dashboard').getBoundingClientRect().toJSON()"
        )
        notebook.page.screenshot(path=DOCS / "images" / "dashboard.png", clip=box)
        notebook.close()


if __name__ == "__main__":
    dashboard()
    exported_page()

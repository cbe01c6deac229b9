"""A million tasks in the player, in real JupyterLab: opening, scrubbing, zooming and saving.

`python -m benchmarks.player FILE` measures a saved run instead.
"""

import importlib
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import workbench as wb
from benchmarks.method import FEWEST_ROUNDS, OURS, Absent, Settings
from benchmarks.on_workbench import Cells, update
from benchmarks.report import HEADING, Row, at_most
from benchmarks.stencil import Stencil

_TASKS = 1_000_000
_GESTURES = 10
_MOST = {"open, ms": 3000, "scrub, ms": 200, "zoom, ms": 200, "added to the notebook, MB": 2}
_SAVE_WIDGETS = """async () => {
    if (!jupyterapp.commands.isToggled("@jupyter-widgets/jupyterlab-manager:saveWidgetState"))
        await jupyterapp.commands.execute("@jupyter-widgets/jupyterlab-manager:saveWidgetState");
}"""
_SAVE = "jupyterapp.shell.currentWidget.context.save()"
# The page keeps the time, from an action until the frame after the one that shows its answer.
_TOOLS = """() => {
    const frame = () => new Promise(requestAnimationFrame);
    window.text = (selector) => document.querySelector(selector)?.textContent;
    window.timed = async (act, isAnswered) => {
        const began = performance.now();
        act();
        while (!isAnswered()) {
            if (performance.now() - began > 60000) throw new Error("The player did not answer.");
            await frame();
        }
        await frame();
        return performance.now() - began;
    };
}"""
_OPEN = """() => timed(
    () => {
        jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
        jupyterapp.commands.execute("notebook:run-cell");
    },
    () => text(".wb-done") && document.querySelector(".wb-canvas > *") && text(".wb-legend"),
)"""
_SCRUB = """(step) => {
    const [slider, before] = [document.querySelector(".wb-slider"), text(".wb-clock")];
    const act = () => [(slider.value = step), slider.dispatchEvent(new Event("input"))];
    return timed(act, () => text(".wb-clock") !== before);
}"""
# The legend counts the tasks in range only once the kernel's finer bars have come.
_AWAIT_ZOOM = """() => {
    const before = text(".wb-legend");
    window.zoomed = new Promise((resolve) => {
        const start = () => resolve(timed(() => {}, () => text(".wb-legend") !== before));
        window.addEventListener("pointerup", start, { once: true, capture: true });
    });
}"""


def _zoom(page: Any, share: float) -> float:
    """Drag over the end of the run, wait for its bars, and show all again."""
    canvas = page.locator(".wb-canvas").first
    whole, box = page.locator(".wb-legend").first.text_content(), canvas.bounding_box()
    page.evaluate(_AWAIT_ZOOM)
    page.mouse.move(box["x"] + share * box["width"], box["y"] + 15)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.85 * box["width"], box["y"] + 15, steps=3)
    page.mouse.up()
    milliseconds = float(page.evaluate("zoomed"))
    page.get_by_role("button", name="Show all").click()
    page.wait_for_function("whole => text('.wb-legend') === whole", arg=whole)
    return milliseconds


def _session(lab: Any, file: Path) -> dict[str, list[float]]:
    """Each session has a new kernel and a new page, so opening includes importing the views."""
    load = f"import workbench as wb\nrun = wb.load({str(file)!r})\n'loaded'"
    notebook = lab.open(load, "run.replay()")
    page = notebook.page
    page.evaluate(_TOOLS)
    page.evaluate(_SAVE_WIDGETS)
    notebook.run(0)
    notebook.cell(0).locator(".jp-OutputArea").get_by_text("loaded").wait_for()
    saved = lab.folder / page.evaluate("jupyterapp.shell.currentWidget.context.path")
    page.evaluate(_SAVE)
    before = saved.stat().st_size

    figures = {"open, ms": [float(page.evaluate(_OPEN))]}
    shares = [index / _GESTURES for index in range(_GESTURES)]
    figures["scrub, ms"] = [float(page.evaluate(_SCRUB, 990 - 900 * share)) for share in shares]
    figures["zoom, ms"] = [_zoom(page, 0.5 + 0.3 * share) for share in shares]
    page.evaluate(_SAVE)
    if "application/vnd.jupyter.widget-state+json" not in saved.read_text("utf-8"):
        raise RuntimeError("JupyterLab saved the notebook without the state of its widgets.")
    figures["added to the notebook, MB"] = [(saved.stat().st_size - before) / 1e6]
    notebook.close()
    return figures


def _harness() -> Any:
    harness = importlib.import_module("tests.widgets.lab")
    if not harness.find_chromium():
        raise Absent("Chromium is not installed")
    return harness


def measure(file: Path, rounds: int) -> Iterator[Row]:
    harness, workers = _harness(), len(wb.load(file)._trace.workers)
    samples: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, harness.jupyterlab(Path(folder)) as lab:
        for _ in range(rounds):
            for name, figures in _session(lab, file.resolve()).items():
                samples.setdefault(name, []).extend(figures)
    for name, figures in samples.items():
        ours, note = statistics.median(figures), f"at most {max(figures):.4g}"
        row = Row("player", workers, name, ours, note=note, samples={OURS: figures})
        yield row.with_target(at_most(_MOST[name]))


def run(settings: Settings) -> Iterator[Row]:
    _harness()
    stencil = Stencil.of(settings.workers, _TASKS)
    with wb.Runtime(cpus=settings.workers, devices=[]):
        Cells(Stencil(settings.workers, 2, 0)).submit(update)
        cells = Cells(stencil)
        with wb.record() as recorded:
            cells.submit(update)
        cells.check()
    with tempfile.TemporaryDirectory() as folder:
        recorded.save(file := Path(folder, "run.wbrun"))
        yield from measure(file, settings.rounds)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Give one saved run, as in `python -m benchmarks.player run.wbrun`.")
    print(HEADING, *measure(Path(sys.argv[1]), FEWEST_ROUNDS), sep="\n")

"""Make the pictures in docs/images from real runs. Needs Chromium on the PATH."""

import argparse
import io
import itertools
import sys
import tempfile
from pathlib import Path

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import Locator, expect
from scipy.spatial import KDTree

DOCS = Path(__file__).resolve().parent
IMAGES = DOCS / "images"
sys.path.insert(0, str(DOCS.parent / "tests" / "widgets"))

from lab import Lab, Notebook, jupyterlab  # noqa: E402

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

# The device has room for under half of the tiles, and `eager` keeps it busy, so they come and go.
def machine(cpus=2, scheduler="eager"):
    return wb.Runtime(cpus=cpus, devices=["opencl"], scheduler=scheduler, memory_limit="48MiB")
"""
# The first run compiles, and teaches the scheduler how long tasks take.
RECORD = """
with machine():
    fit(3072)
with machine(scheduler={!r}), wb.record() as run:
    fit(5120)
run.save("run.wbrun")
run.save("run.html")
"recorded"
"""
# The run goes on while a picture is taken, so hold the page still at one moment in it.
FREEZE = """() => {
    const count = (name) => Number(document.querySelector(`.wb-${name} b`)?.textContent);
    if (!(count("pending") > 0 && count("done") > 150)) return false;
    window.requestAnimationFrame = () => 0;
    return true;
}"""
FRAMES, FRAME_MS = 60, 140

RUNS = {
    2: "run = wb.load('run.wbrun')",
    16: "run = wb.load('run.wbrun')\n"
    "run = run.simulate(machine=run.machine.edited(cpus=14, devices={'opencl': 2}))",
}
OPENED = """
def opened(**state):
    player = run.replay()
    for name, value in state.items():
        setattr(player, name, value)
    return player

trace = run._trace
task = int(trace.estimates["task"][len(trace.estimates) // 2])
matrix = next(array for array, info in trace.arrays.items() if info.name == "K")
"""
VIEWS = {
    "player": "opened()",
    "task": "opened(selection={'task': task}, options={'critical_path': True})",
    "tile": "opened(selection={'array': matrix, 'box': [[2560, 3072], [1024, 1536]]})",
    "codelets": "run.replay(panels='codelets')",
    "links": "run.replay(panels='links')",
    "graph": "opened(tab='graph', selection={'task': task})",
    "machine": "run.replay(panels='machine')",
    "what-if": "player = opened()\nplayer.what_if(scheduler='eager')\n"
    "player.what_if(cpus=4, memory_limit='16MiB')\nplayer",
    "compare": "wb.compare(run, run.simulate(scheduler='eager'))",
    "dashboard": "runtime = machine(cpus=len(run._trace.workers) - 1)\nfit(2048)\nwb.dashboard()",
}


def settle(view: Locator) -> bytes:
    """Return a picture of the view, once two in a row are the same."""
    pictures = (view.screenshot() for _ in range(20))
    return next(new for old, new in itertools.pairwise(pictures) if old == new)


def opened(lab: Lab, *cells: str, width: int, scale: float = 1) -> Notebook:
    notebook = lab.open(SETUP, *cells, scale=scale)
    notebook.page.set_viewport_size({"width": width, "height": 3200})
    notebook.command("notebook:run-all-cells")
    return notebook


def record(lab: Lab, scheduler: str) -> None:
    notebook = opened(lab, RECORD.format(scheduler), width=1200)
    expect(notebook.cell(1).locator(".jp-OutputArea")).to_contain_text("recorded", timeout=600_000)
    notebook.close()


def dashboard(lab: Lab) -> None:
    cells = "with machine(): fit(1024)", "machine(); wb.dashboard()", "fit(5120)"
    notebook = opened(lab, *cells, width=1200, scale=1.5)
    notebook.page.wait_for_function(FREEZE, polling=50)
    box = notebook.page.evaluate(
        "document.querySelector('.wb-dashboard').getBoundingClientRect().toJSON()"
    )
    notebook.page.screenshot(path=IMAGES / "dashboard.png", clip=box)
    notebook.close()


def animation(lab: Lab) -> None:
    cell = "player = wb.load('run.wbrun').replay(panels=['machine', 'timeline'])\nplayer"
    notebook = opened(lab, cell, width=1220)
    view = notebook.page.locator(".wb-player")
    expect(view.locator(".wb-legend")).to_contain_text("gemm")
    frames = []
    for frame in range(1, FRAMES + 1):
        before = view.locator(".wb-clock").inner_text()
        view.get_by_role("slider").fill(str(1000 * frame // FRAMES))
        view.get_by_role("slider").blur()
        expect(view.locator(".wb-clock")).not_to_have_text(before)
        frames.append(Image.open(io.BytesIO(view.screenshot())).convert("RGB"))
    save_gif(frames, IMAGES / "player.gif")

    view.get_by_role("slider").fill("500")
    view.get_by_role("slider").blur()
    view.get_by_label("What if: scheduler").select_option("dmdas")
    expect(view.locator(".wb-run")).to_have_count(2)
    (IMAGES / "what-if.png").write_bytes(settle(view))
    notebook.close()


def save_gif(frames: list[Image.Image], path: Path) -> None:
    """One palette for all frames keeps what does not move from being stored again."""
    width, height = map(max, zip(*(frame.size for frame in frames), strict=True))
    sheet = Image.new("RGB", (width, height * len(frames)), "white")
    for index, frame in enumerate(frames):
        sheet.paste(frame, (0, height * index))
    sheet = in_commonest_colours(sheet)
    first, *rest = (sheet.crop((0, y, width, y + height)) for y in range(0, sheet.height, height))
    first.save(path, save_all=True, append_images=rest, duration=FRAME_MS, loop=0)


def in_commonest_colours(image: Image.Image) -> Image.Image:
    """Pillow's own palettes would tint the greys."""
    counted = sorted(image.getcolors(2**24), reverse=True)
    colours = np.array([colour for _, colour in counted])
    palette, weights = colours[:255], np.array([1 << 16, 1 << 8, 1], np.uint32)
    nearest = np.zeros(2**24, np.uint8)
    nearest[colours @ weights] = KDTree(palette).query(colours)[1]
    indexed = Image.fromarray(nearest[np.asarray(image) @ weights])
    indexed.putpalette(palette.ravel().tolist())
    return indexed


def wave(lab: Lab) -> None:
    cells = nbformat.read(DOCS.parent / "notebooks" / "11-watching.ipynb", as_version=4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"][:4]
    notebook = opened(lab, *(each.replace("601", "361") for each in sources), width=900)
    expect(notebook.cell(4).locator(".jp-InputPrompt")).to_contain_text("5")
    (IMAGES / "watch.png").write_bytes(settle(notebook.page.locator(".wb-watch").first))
    notebook.close()


def exported_page(lab: Lab) -> None:
    notebook = lab.open("")
    page = notebook.page.context.browser.new_page(viewport={"width": 1300, "height": 600})
    page.goto((lab.folder / "run.html").as_uri())
    page.get_by_role("slider").fill("600")
    page.get_by_role("slider").blur()
    page.screenshot(path=IMAGES / "page.png", full_page=True)
    page.close()
    notebook.close()


def gallery(lab: Lab, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for workers, load in RUNS.items():
        notebook = opened(lab, load + OPENED, *VIEWS.values(), width=1400)
        views = notebook.page.locator(".wb-view")
        expect(views).to_have_count(len(VIEWS), timeout=600_000)
        for theme, width in itertools.product(("Light", "Dark"), (800, 1400)):
            notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            expect(notebook.page.locator("body")).to_have_attribute(
                "data-jp-theme-name", f"JupyterLab {theme}"
            )
            notebook.page.locator("#jupyterlab-splash").wait_for(state="detached")
            notebook.page.set_viewport_size({"width": width, "height": 3200})
            for name, view in zip(VIEWS, views.all(), strict=True):
                path = folder / f"{name}-{workers}-{theme.lower()}-{width}.png"
                path.write_bytes(settle(view))
        print(*notebook.errors, sep="\n", end="", file=sys.stderr)
        notebook.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gallery",
        type=Path,
        metavar="FOLDER",
        help="instead, write every view there: light and dark, narrow and wide, small and large",
    )
    folder = parser.parse_args().gallery
    with tempfile.TemporaryDirectory() as root, jupyterlab(Path(root)) as lab:
        if folder:
            record(lab, "dmdas")  # Its tasks have estimates to show.
            gallery(lab, folder)
        else:
            record(lab, "eager")
            for make in (dashboard, animation, wave, exported_page):
                make(lab)


if __name__ == "__main__":
    main()

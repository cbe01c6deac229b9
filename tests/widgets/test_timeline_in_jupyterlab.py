"""The timeline's gestures in real JupyterLab. The tests share one notebook."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
# A chain of three tasks, one beside it, and 2,000 of a microsecond, 900 s into the run.
SETUP = f"""
import pathlib, sys, time
from dataclasses import replace
import numpy as np, workbench as wb
from workbench.traces.trace import EDGE
sys.path.append({str(Path(__file__).parent)!r})
from traces import make_trace, task

rows = [task(0, 200), task(300, 500, worker=1, codelet=1), task(600, 800), task(0, 100, worker=2)]
rows += [task(900 + 2e-6 * i, 900 + 2e-6 * i + 1e-6, codelet=2, submitted=900) for i in range(2000)]
trace = make_trace(1000.0, rows, allocations=[(100, 1, 0, 4096), (500, 1, 0, -3072)])
trace = replace(
    trace,
    nodes=tuple(replace(node, limit=8192) for node in trace.nodes),
    edges=np.array([(100, 101), (101, 102)], EDGE),
)
player = wb.Run(trace).replay(panels="timeline")
player
"""
SELECT = "player.zoom = (0, 100); player.selection = {'task': 102}"
BLOCK = "while not pathlib.Path('unblock').exists(): time.sleep(0.01)"
COMPARE = f"""
quick = replace(make_trace(400.0, [task(0, 400, codelet=1)]), predicted=True)
wb.compare(slow=wb.Run(trace), **{{{MARKUP!r}: wb.Run(quick)}})
"""


class Timeline:
    def __init__(self, cell):
        self.cell, self.page = cell, cell.page
        self.canvas, self.tooltip = cell.locator(".wb-canvas"), cell.locator(".wb-tooltip:visible")
        self.outline = cell.locator(".wb-outline")

    def point(self, row, share, run=0):
        """Move to a row, `share` of the way through the range on show."""
        self.canvas.scroll_into_view_if_needed()
        lanes = self.cell.locator(".wb-marks").bounding_box()
        # The labels are made anew with each picture, so one is found and measured in one step.
        y = self.canvas.evaluate(
            """(canvas, [name, run]) => {
                const labels = [...canvas.querySelectorAll(".wb-row-name")];
                const label = labels.filter((each) => each.textContent === name)[run];
                const box = label.getBoundingClientRect();
                return box.y + box.height / 2;
            }""",
            [row, run],
        )
        self.page.mouse.move(lanes["x"] + share * lanes["width"], y)

    def click(self, row, share, run=0):
        self.drag(row, share, share, run)

    def drag(self, row, start, end, run=0):
        self.point(row, start, run)
        self.page.mouse.down()
        self.point(row, end, run)
        self.page.mouse.up()

    def press(self, name):
        self.cell.get_by_role("button", name=name).click()

    def expect_in_the_middle(self, seconds):
        self.point("ready tasks", 0.5)
        expect(self.tooltip).to_contain_text(re.compile(rf"at{seconds // 10}\d(\.\d+)? s"))


@pytest.fixture(scope="module")
def notebook(lab):
    notebook = lab.open(SETUP, SELECT, BLOCK, COMPARE)
    notebook.run(0)
    yield notebook
    notebook.close()


@pytest.fixture
def timeline(notebook):
    timeline = Timeline(notebook.cell(0))
    expect(timeline.canvas.locator("canvas").first).to_be_visible()
    timeline.canvas.press("0")
    timeline.canvas.press("Escape")
    expect(timeline.canvas).to_have_attribute("aria-label", re.compile("2,004 tasks"))
    yield timeline
    assert notebook.errors == []
    assert notebook.outside_requests == []


def test_a_click_selects_and_empty_space_or_escape_clears(timeline):
    timeline.click("cuda:0", 0.4)
    expect(timeline.outline).to_have_attribute("data-task", "101")
    expect(timeline.cell.locator(".wb-outline-neighbour")).to_have_count(2)
    timeline.click("cuda:0", 0.7)
    expect(timeline.outline).to_have_count(0)
    timeline.click("cpu:0", 0.1)
    expect(timeline.outline).to_have_attribute("data-task", "100")
    timeline.page.keyboard.press("Escape")
    expect(timeline.outline).to_have_count(0)


def test_a_task_that_is_selected_elsewhere_comes_into_view(notebook, timeline):
    notebook.run(1)
    expect(timeline.outline).to_have_attribute("data-task", "102")
    timeline.point("cpu:0", 0.5)
    expect(timeline.tooltip).to_contain_text("102, done")


def test_clicks_on_merged_bars_lead_to_a_microsecond_task(timeline):
    timeline.point("cpu:0", 0.9)
    expect(timeline.tooltip).to_contain_text("2,000 tasks, mostly solve")
    timeline.click("cpu:0", 0.9)
    timeline.point("cpu:0", 0.5)
    expect(timeline.tooltip).to_contain_text(re.compile(r"^1\d tasks"))
    timeline.click("cpu:0", 0.5)
    timeline.press("Zoom in")
    timeline.point("cpu:0", 0.5)
    expect(timeline.tooltip).to_contain_text(re.compile(r"took1.00 µsstart900\.00\d{4,} s"))
    timeline.click("cpu:0", 0.5)
    expect(timeline.outline).to_be_visible()


def test_the_charts_give_their_values_and_the_limit(timeline):
    expect(timeline.cell.locator(".wb-limit-label")).to_have_text("limit 8.00 KiB")
    for row, share, value in [
        ("cuda:0 memory", 0.3, "4.00 KiB"),
        ("cuda:0 memory", 0.7, "1.00 KiB"),
        ("ready tasks", 0.25, "1 task"),
        ("ready tasks", 0.4, "0 tasks"),
    ]:
        timeline.point(row, share)
        expect(timeline.tooltip.locator("b")).to_have_text(value)


def test_the_switch_highlights_the_critical_path(timeline):
    timeline.cell.get_by_label("Critical path").check()
    expect(timeline.cell.locator(".wb-critical-note")).to_have_text("3 tasks · 600 s")
    path = timeline.cell.locator(".wb-critical-edges path")
    expect(path).to_have_attribute("d", re.compile("^(M[^M]+){2}$"))
    timeline.cell.get_by_label("Critical path").uncheck()
    expect(path).to_have_count(0)


def test_every_way_to_zoom_and_pan_works_while_the_kernel_is_busy(lab, notebook, timeline):
    keyboard, prompt = timeline.page.keyboard, notebook.cell(2).locator(".jp-InputPrompt")
    notebook.run(2)
    try:
        expect(prompt).to_have_text("[*]:")
        timeline.drag("cuda:1", 0.205, 0.405)
        timeline.expect_in_the_middle(305)
        keyboard.press("ArrowRight")
        timeline.expect_in_the_middle(345)
        timeline.press("Pan left")
        timeline.expect_in_the_middle(305)
        keyboard.down("Shift")
        timeline.drag("cuda:1", 0.75, 0.25)
        keyboard.up("Shift")
        timeline.expect_in_the_middle(405)
        timeline.page.mouse.wheel(timeline.cell.locator(".wb-marks").bounding_box()["width"], 0)
        timeline.expect_in_the_middle(605)
        keyboard.press("+")
        keyboard.press("ArrowLeft")
        timeline.expect_in_the_middle(585)
        timeline.press("Zoom out")
        timeline.point("cuda:1", 0.001)
        keyboard.down("Control")
        timeline.page.mouse.wheel(0, -100)
        keyboard.up("Control")
        timeline.expect_in_the_middle(552)  # From 485 s, two thirds of 200 s are on show.
        timeline.click("cpu:0", 0.95)
        expect(timeline.outline).to_have_attribute("data-task", "102")
        expect(prompt).to_have_text("[*]:")
    finally:
        (lab.folder / "unblock").touch()


def test_another_run_lies_under_the_first_and_its_tasks_can_be_selected(notebook, timeline):
    notebook.run(3)
    both = Timeline(notebook.cell(3))
    expect(both.cell.locator(".wb-run-heading")).to_have_text(
        ["slowmakespan 900 s", f"{MARKUP}makespan 400 spredicted"]
    )
    both.click("cpu:0", 0.3, run=1)
    expect(both.outline).to_have_attribute("data-task", "100")
    expect(both.cell.locator(".wb-shown")).to_have_text(MARKUP)
    assert both.cell.locator("img[src=x]").count() == 0

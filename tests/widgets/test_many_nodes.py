"""The views of a cluster stay small, and lose nothing."""

import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from workbench.ui.views.machine import machine_at
from workbench.ui.views.scene import Scene
from workbench.ui.views.timeline import whole
from workbench.ui.views.timeline_charts import charts, memory_use

from .traces import timeline_of

NODES = 64


@wb.codelet(target="python")
def add(x: wb.R, y: wb.RW):
    y += x


@pytest.fixture(scope="module")
def run():
    with wb.Runtime(cpus=2, devices=[]), wb.record() as small:
        tiles = list(wb.register(np.ones((160, 160)), name="m").tiles(16))
        for step in (1, 7):
            for index in range(0, len(tiles) - step, 2):
                add(tiles[index + step], tiles[index])
                add(tiles[index], tiles[index + step])
    far = small.machine.edited(devices={"remote": NODES}, speed=1e-6).edited(cpus=0)
    return small.simulate(machine=far, scheduler="eager")


def test_links_lanes_and_charts_grow_with_the_nodes_and_not_with_their_pairs(run):
    trace = run._trace
    assert ((trace.transfers["source"] > 0) & (trace.transfers["target"] > 0)).sum() > NODES
    links = machine_at(Scene(trace), trace.duration, smoothing=1)["links"]
    assert len(links) <= 3 * NODES
    for node in range(NODES + 1):
        arrived = trace.transfers["bytes"][trace.transfers["target"] == node].sum()
        assert sum(link["bytes"] for link in links if link["target"] == node) == arrived
    assert len(timeline_of(trace, whole(trace))["lanes"]) == 3 * NODES + 1
    host, remote, _ = charts(Scene(trace), whole(trace), 100)
    assert (host["name"], remote["name"]) == ("host memory", "remote memory")
    assert remote["peak"] == sum(level.values[-1] for n, level in memory_use(trace).items() if n)


def test_the_summary_counts_what_it_does_not_list(run):
    text = repr(run.summary())
    assert len(text.splitlines()) < 50 and "128 × remote" in text
    assert f"and {len(run.summary().links) - 20} more" in text


def test_each_node_has_a_badge_that_opens_it(run, lab):
    run.save(lab.folder / "cluster.wbrun")
    notebook = lab.open(
        "import workbench as wb\nrun = wb.load('cluster.wbrun')\n"
        "player = run.replay(panels='machine')\nplayer.time = run._trace.duration\nplayer"
    )
    notebook.run(0)
    view = notebook.page.locator(".wb-nodes")
    expect(view.locator(".wb-badge canvas")).to_have_count(NODES)
    view.get_by_role("button", name="remote:17", exact=True).click()
    expect(view.locator(".wb-node-head > b")).to_have_text(["host", "remote:17"])
    held = view.locator("[data-node='remote:17'] canvas").text_content()
    assert held == view.locator("[data-badge='remote:17'] canvas").text_content() != "Holds no data"
    assert view.bounding_box()["height"] < 1000 and not notebook.errors
    notebook.close()

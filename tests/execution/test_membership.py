"""Devices join, retire and are lost under a running program."""

import contextlib
import random
import time

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.chaining import make_opencl_chain
from tests.devices.mortal import Mortal
from tests.remote.herd import until
from tests.simulation.checks import assert_possible
from tests.test_sequential_equivalence import (  # noqa: F401
    LIMITS,
    SCHEDULERS,
    Program,
    all_variants,
    codelets,
)
from workbench.errors import NodeLostError
from workbench.execution.recovery import checkpoints

PATIENCE = 60


@pytest.fixture(params=["in order", "chaining"])
def start(request, monkeypatch):
    """Start a runtime that has one CPU worker, and one mortal device."""
    require("opencl")
    if request.param == "chaining":
        make_opencl_chain(monkeypatch)

    def start(**settings):
        runtime = wb.Runtime(cpus=1, devices=[], **settings)
        return runtime, Mortal().join(runtime)

    return start


def lose(runtime, device):
    runtime._executor.lose_device(NodeLostError("It is lost.", [device.name]))
    assert runtime._executor.retire_device(device.name).wait(PATIENCE)


def test_a_chain_of_updates_that_was_enqueued_runs_again_on_a_newcomer(start, add):
    runtime, first = start()
    first.reporting.clear()
    y = wb.register(np.zeros(8))
    tasks = [add.options(on="opencl")(1.0, y) for _ in range(20)]
    assert first.has_kernel.wait(PATIENCE)
    second = Mortal().join(runtime)
    first.die()
    assert (y.read() == 20).all()
    assert {task.worker for task in tasks} == {second.name}
    nodes = runtime.statistics().nodes
    assert nodes[first.name].gone == f"{first.name} has died." and nodes[second.name].gone is None
    assert nodes[first.name].bytes_used == 0


def test_a_task_that_is_bound_to_a_lost_node_fails_and_says_why(start, add):
    _, device = start()
    device.reporting.clear()
    y = wb.register(np.zeros(8))
    bound, later = add.options(on=device.name)(1.0, y), add(1.0, y)
    assert device.has_kernel.wait(PATIENCE)
    device.die()
    with pytest.raises(wb.TaskError, match=f"on='{device.name}'.* without `on=`") as caught:
        bound.wait()
    assert isinstance(caught.value.__cause__, NodeLostError)
    with pytest.raises(wb.TaskError, match="cancelled"):
        later.wait()
    with pytest.raises(wb.NoWorkerError, match=f"{device.name} has died"):
        add.options(on=device.name)(1.0, y)


def test_a_task_with_no_node_left_says_what_would_have_saved_it(add):
    require("opencl")
    with wb.Runtime(cpus=0, devices=["opencl"]) as runtime:
        y = wb.empty(8)
        with y.acquire(wb.W):
            task = add(1.0, y)
            runtime._executor.lose_device(NodeLostError("It is lost.", ["opencl:0"]))
        with pytest.raises(wb.TaskError, match=r"No node that can run it.*has joined.*`cpus`"):
            task.wait()


def test_just_the_tiles_that_were_only_there_are_lost_until_they_are_written(start, add):
    runtime, device = start()
    y = wb.register(np.zeros(12), name="y")
    lost, shared, untouched = y.tiles(4)
    for tile in (lost, shared):
        add.options(on="opencl")(1.0, tile)
    shared.read()
    wb.wait()
    lose(runtime, device)
    wb.wait()
    assert (shared.read() == 1).all() and (untouched.read() == 0).all()
    for handle in (lost, y, lost):
        with pytest.raises(wb.TaskError, match=f"(?s)'y'.*lost with {device.name}.*computed again"):
            handle.read()
    with pytest.raises(wb.TaskError, match="its data is lost"):
        add(1.0, lost).wait()
    with lost.acquire(wb.W) as values:
        values[:] = 7
    add(1.0, y)
    runtime.close()
    assert y.read().tolist() == [8] * 4 + [2] * 4 + [1] * 4


def test_a_wait_raises_if_a_loss_keeps_the_users_array_from_being_up_to_date(start, add):
    runtime, device = start()
    y = wb.register(array := np.zeros(4), name="y")
    task = add.options(on="opencl")(1.0, y)
    while not task.done():
        time.sleep(0.001)
    lose(runtime, device)
    with pytest.raises(wb.TaskError, match=f"(?s)'y'.*lost with {device.name}"):
        wb.wait()
    with y.acquire(wb.W) as values:
        values[:] = 7
    assert (array == 7).all()


@pytest.mark.parametrize("consequence", ["none", "a task", "an array"])
def test_a_loss_is_reported_if_it_has_a_consequence(start, add, consequence):
    runtime, device = start()
    y = wb.register(np.zeros(4)) if consequence == "an array" else wb.empty(4, float)
    with y.acquire(wb.W) as values:
        values[:] = 0
    add.options(on="opencl")(1.0, y).wait()
    lose(runtime, device)
    if consequence == "a task":
        add(1.0, y)
    if consequence == "none":
        runtime.close()
        assert runtime.statistics().tasks == 1
    else:
        with pytest.raises(wb.TaskError, match="only valid copy"):
            runtime.close()


def test_a_retiring_node_runs_what_is_bound_to_it_and_hands_its_data_back(start, add, gate):
    runtime, device = start()
    y = wb.register(np.zeros(8))
    gate.hold(y)
    tasks = [add.options(on=device.name)(1.0, y) for _ in range(5)]
    retired = runtime._executor.retire_device(device.name)
    assert not retired.wait(0.05)
    gate.open()
    assert retired.wait(PATIENCE)
    device.die()
    assert (y.read() == 5).all() and {task.worker for task in tasks} == {device.name}
    assert runtime.statistics().nodes[device.name].gone == f"{device.name} has retired."
    assert device.name not in repr(runtime)


def test_a_retiring_node_hands_data_back_while_its_last_kernel_runs(start, add):
    runtime, device = start()
    done, busy = wb.register(np.zeros(8)), wb.register(np.zeros(8))
    add.options(on="opencl")(1.0, done).wait()
    device.reporting.clear()
    device.has_kernel.clear()
    add.options(on="opencl")(1.0, busy)
    assert device.has_kernel.wait(PATIENCE)
    Mortal().join(runtime)
    retired = runtime._executor.retire_device(device.name)
    until(lambda: runtime.statistics().nodes[device.name].bytes_used == 64)
    assert not retired.is_set
    device.die()
    assert (done.read() == 1).all() and (busy.read() == 1).all()


def test_a_reduction_is_merged_after_its_node_has_retired(start, all_variants):  # noqa: F811
    runtime, device = start()
    parts, total = wb.register(np.arange(4)), wb.register(np.full(4, 10))
    for _ in range(3):
        all_variants.tally.options(on=device.name)(parts, total)
    assert runtime._executor.retire_device(device.name).wait(PATIENCE)
    assert total.read().tolist() == [10, 13, 16, 19]


@pytest.mark.parametrize("how", ["retires", "is lost"])
def test_a_device_that_the_engine_feeds_can_leave(opencl, add, how):
    y, executor = wb.register(array := np.zeros(8)), opencl._executor
    for _ in range(300):
        add.options(on="opencl")(1.0, y)
    if how == "is lost":
        wb.wait()
        executor.lose_device(NodeLostError("It is lost.", ["opencl:0"]))
    assert executor.retire_device("opencl:0").wait(PATIENCE)
    add(1.0, y)
    assert (y.unregister() is array) and (array == 301).all()


def test_a_task_under_which_three_nodes_die_is_not_tried_again(start, add):
    runtime, device = start()
    y, devices = wb.register(np.zeros(8)), [device]
    device.reporting.clear()
    task = add.options(on="opencl")(1.0, y)
    for _ in range(3):
        until(lambda: task.worker == devices[-1].name)
        devices.append(Mortal())
        devices[-1].reporting.clear()
        devices[-1].join(runtime)
        devices[-2].die()
    with pytest.raises(wb.TaskError, match="running on 3 nodes as each was lost"):
        task.wait()
    assert not devices[-1].has_kernel.is_set()


def test_a_pause_outlasts_a_loss(start, add):
    runtime, first = start()
    y = wb.register(np.zeros(8))
    runtime.pause()
    tasks = [add.options(on="opencl")(1.0, y) for _ in range(3)]
    Mortal().join(runtime)
    lose(runtime, first)
    assert not any(task.done() for task in tasks)
    runtime.resume()
    assert (y.read() == 3).all()


def test_the_dashboard_follows_a_node_that_joins_and_one_that_is_lost(start, add, monkeypatch):
    runtime, first = start()
    y = wb.register(np.zeros(8))
    add.options(on="opencl")(1.0, y[:4]).wait()
    y.read()
    with contextlib.closing(wb.dashboard()) as dashboard:
        # A busy runtime answers with its last survey of the tiles.
        survey = runtime._watched.tiles()
        monkeypatch.setattr(runtime._watched, "tiles", lambda: survey)
        second = Mortal().join(runtime)
        lose(runtime, first)
        dashboard.refresh()
        assert not dashboard.problem and len(dashboard.tiles["states"][0]) == 3
        shown = {node["name"]: node.get("gone") for node in dashboard.machine["nodes"]}
    assert shown == {"host": None, first.name: "It is lost.", second.name: None}
    assert ">gone<" in runtime._repr_html_()


@pytest.mark.parametrize("loses", [False, True], ids=["retiring", "lost"])
@pytest.mark.usefixtures("start")
def test_random_programs_are_not_disturbed(all_variants, request, monkeypatch, loses):  # noqa: F811
    departures = 0
    fewest = request.config.getoption("--programs") // 18
    # Whether a device gets enough work to die depends on timing, so there may be more programs.
    for seed in range(fewest + 12):
        if seed >= fewest and departures:
            break
        print("seed", seed)
        chance = random.Random(seed)
        limit = chance.choice([None, LIMITS[0]])
        monkeypatch.setattr(checkpoints, "LOOKING_SECONDS", chance.choice([0, 0.02, 1000]))
        monkeypatch.setattr(checkpoints, "LINEAGE_BYTES", chance.choice([0, 4000]))
        with wb.Runtime(
            cpus=2,
            devices=["opencl:0"],
            scheduler=SCHEDULERS[seed % len(SCHEDULERS)],
            memory_limit={"opencl": limit},
        ) as runtime:
            program = Program(seed, all_variants, ["opencl"], limit)
            # A graph binds its calls to the devices of the moment.
            program.capture, devices = program.submit, []
            with wb.record() as run:
                for step in range(120):
                    if step % 15 == 0:
                        lifetime = chance.randrange(100) if loses else float("inf")
                        devices = [*devices[-1:], Mortal(lifetime).join(runtime)]
                    elif step % 30 == 25 and loses:
                        for device in devices[chance.randrange(2) :]:
                            device.die()
                            runtime._executor.lose_device(NodeLostError("died", [device.name]))
                    elif step % 15 == 10:
                        runtime._executor.retire_device(devices[0].name)
                    program.step()
                program.check_outcomes()
        assert_possible(run.simulate(), run)
        for root in [*program.roots, program.records]:
            program.check(root)
        nodes = runtime.statistics().nodes.values()
        assert not any(node.bytes_used for node in nodes)
        departures += sum(("died" if loses else "retired") in (node.gone or "") for node in nodes)
    assert departures


def test_a_device_joins_a_runtime_that_has_a_disk(start, add, tmp_path):
    runtime, device = start(memory_limit={"host": 2**16}, spill_folder=tmp_path)
    y = wb.zeros(2**15)
    with wb.record() as run:
        for on in ("cpu", "opencl", "cpu"):
            for tile in y.tiles(2**12):
                add.options(on=on)(1.0, tile)
    assert (y.read() == 3).all()
    assert list(runtime.statistics().nodes) == ["host", "disk", device.name]
    assert runtime.statistics().nodes["disk"].peak_bytes > 0
    assert len(run.simulate().tasks) == len(run.tasks)

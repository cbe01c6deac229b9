"""Idle CPU workers help with the parallel loops of another's task."""

import ctypes
import json
import threading

import numba
import numpy as np
import pytest

import workbench as wb
from workbench.codelets.compiled.sharing import share, workers

PARTS = 12
_libc = ctypes.CDLL(None)
sleep, this_thread = _libc.usleep, _libc.pthread_self
sleep.argtypes, this_thread.argtypes, this_thread.restype = [ctypes.c_int], [], ctypes.c_int64


@numba.njit
def note(part, threads, counts, fails):
    sleep(2000)
    threads[part] = this_thread()
    counts[part] += workers()
    if fails and part % 4 == 3:
        raise ValueError("part", part)


@wb.codelet
def sweep(threads: wb.RW, counts: wb.RW, fails: bool):
    for _ in range(2):
        share(note, PARTS, (threads, counts, fails))


def swept(codelet=sweep, fails=False):
    threads, counts = np.zeros((2, PARTS), np.int64)
    threads, counts = wb.register(threads.copy()), wb.register(counts.copy())
    codelet(threads, counts, fails)
    return threads, counts


def test_every_part_runs_once_and_all_idle_workers_take_some():
    with wb.Runtime(cpus=3, devices=[]) as runtime:
        threads, counts = swept()
        assert (counts.read() == 2).all()
        assert len(set(threads.read())) == 3 and threading.get_ident() not in threads.read()
        assert all(worker.busy_seconds for worker in runtime.statistics().workers.values())


def test_many_tasks_at_once_each_run_their_parts_once():
    with wb.Runtime(cpus=3, devices=[]):
        results = [swept() for _ in range(7)]
        assert all((counts.read() == 2).all() for _, counts in results)


@pytest.mark.parametrize(("settings", "on"), [({}, "cpu:1"), ({"mode": "step"}, None)])
def test_a_task_that_is_bound_or_stepped_stays_on_one_thread(settings, on):
    with wb.Runtime(cpus=3, devices=[], **settings):
        threads, counts = swept(sweep.options(on=on))
        assert (counts.read() == 2).all() and len(set(threads.read())) == 1


@pytest.mark.parametrize("cpus", [1, 3])
def test_the_first_part_that_fails_is_the_tasks_error(cpus):
    with wb.Runtime(cpus=cpus, devices=[]):
        with pytest.raises(wb.TaskError, match=r"ValueError: \('part', 3\)"):
            swept(fails=True)[1].read()
        assert (swept()[1].read() == 2).all()


def recorded(cpus, tasks=1):
    with wb.Runtime(cpus=cpus, devices=[]):
        swept()[0].read()
        with wb.record() as run:
            for _ in range(tasks):
                swept()
    return run


def test_a_run_and_its_files_know_who_helped(tmp_path):
    run = recorded(3)
    run.save(tmp_path / "run.wbrun")
    for summary in (run.summary(), wb.load(tmp_path / "run.wbrun").summary()):
        assert summary.tasks == 1 and summary.work > 2 * PARTS * 0.002
        assert all(worker.busy for worker in summary.workers.values())
        assert summary.codelets["sweep"].busy == pytest.approx(summary.work)
    run.save(tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert len({event["tid"] for event in events if event.get("name") == "sweep"}) == 3


def test_a_prediction_shares_a_task_among_the_workers_that_are_idle():
    run = recorded(1, tasks=3)
    work = run.summary().work
    for cpus in (1, 2, 6):
        predicted = run.simulate(machine=run.machine.edited(cpus=cpus)).summary()
        assert predicted.tasks == 3 and predicted.work == pytest.approx(work, rel=0.02)
        assert predicted.makespan == pytest.approx(work / cpus, rel=0.25)

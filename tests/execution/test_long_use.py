"""What a runtime keeps does not grow with its age, and what a user can still ask about stays."""

import gc
import linecache
import os
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import workbench as wb
from workbench.data.records import Records
from workbench.data.store import Store
from workbench.engine.constants import PAGE_ROWS
from workbench.execution.arrays import registry
from workbench.execution.log import log
from workbench.execution.tasks import failures


def test_a_replaced_variant_lets_go_of_its_globals_once_its_tasks_have_ended(cpu, gate):
    class Table(list):
        pass

    y, tables = wb.register(np.ones(1)), weakref.WeakValueDictionary()

    def run_cell(number):
        tables[number] = table = Table([number])
        return wb.codelet(lambda at: table.insert(at, 0), target="python")

    def fill(y: wb.RW):
        raise KeyError("planted")

    gate.hold(y)
    pending = wb.codelet(fill, target="python")(y)
    for number in range(3):
        run_cell(number)(0).wait()
    gate.open()
    with pytest.raises(wb.TaskError, match=r'raise KeyError\("planted"\)'):
        pending.wait()
    for number in range(3, 7):
        run_cell(number)(0).wait()
        gc.collect()
    assert set(tables) <= {5, 6}
    assert any("planted" in variant.source for variant in cpu._executor.log.detailed().variants)


def test_defining_the_same_texts_again_keeps_each_once():
    def define_both():
        for value in (1, 2):
            wb.codelet(f"def fill(y: wb.W):\n    y[0] = {value}", target="python")

    define_both()
    known = len(linecache.cache)
    define_both()
    assert len(linecache.cache) == known


def test_reported_failures_are_forgotten_unless_a_task_or_data_can_ask(cpu, add, monkeypatch):
    monkeypatch.setattr(log, "_PAGES_KEPT", 1)
    monkeypatch.setattr(failures, "_KEPT", 2)
    monkeypatch.setattr(cpu._executor.failures, "_most", 4)

    @wb.codelet(target="python")
    def fail(word, y: wb.RW):
        raise KeyError(word)

    def turn_pages():
        for _ in range(3):
            for _ in range(PAGE_ROWS):
                add(1.0, busy)
            busy.read()

    def fail_many():
        tasks = [fail("passing", wb.register(np.zeros(1))) for _ in range(20)]
        with pytest.raises(wb.TaskError) as caught:
            wb.wait()
        return [weakref.ref(error) for error in caught.value.errors[-len(tasks) :]]

    busy, held, returned = (wb.register(np.zeros(1)) for _ in range(3))
    task = fail("task", wb.register(np.zeros(1)))
    turn_pages()
    fail("held", held), fail("returned", returned)
    with pytest.raises(wb.TaskError):
        returned.unregister()
    errors = fail_many()
    turn_pages()
    gc.collect()
    fail_many()
    gc.collect()
    assert not any(error() for error in errors)
    for word, ask in {"task": task.wait, "held": held.read, "returned": returned.read}.items():
        with pytest.raises(wb.TaskError, match=f"KeyError: '{word}'"):
            ask()
    assert cpu._executor.failures.count == 43


def test_an_interrupt_while_a_dropped_handle_comes_home_is_not_lost(cpu):
    y, go_on = wb.register(np.zeros(1)), threading.Event()
    y._store.given_back.wait = lambda _: os.kill(os.getpid(), signal.SIGINT) or go_on.wait(60)
    with pytest.raises(KeyboardInterrupt):
        del y
        for _ in range(1000):
            time.sleep(0.01)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_array_comes_back_even_if_an_interrupt_stops_its_finalizer(cpu, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(registry.Registry, "_drop", interrupted)
    wb.register(array := np.zeros(1))
    wb.wait()
    assert array.flags.writeable


def test_the_engine_does_not_follow_an_array_whose_registration_was_interrupted(cpu, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(cpu._executor.log, "note_registration", interrupt)
    with pytest.raises(KeyboardInterrupt):
        wb.register(np.zeros(1))
    assert not cpu._executor.engine.state.roots.first  # Its record is about to be freed.


def test_an_interrupted_wait_cuts_joined_pieces_for_the_engine_too(cpu, add, monkeypatch):
    def cut_and_interrupt(*args, cut=Records.cut):
        fragment = cut(*args)
        while signals:
            signal.raise_signal(signals.pop())
        return fragment

    monkeypatch.setattr(Records, "cut", cut_and_interrupt)
    y, signals = wb.register(array := np.zeros(4)), []
    task = add(1.0, part := y[1:2])
    y._store.needs_sweep = y._store._is_fragmented = True
    add(1.0, y)
    assert part._store.root.joins == 1
    signals.append(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        task.wait()
    add(1.0, y[2:]).wait()
    assert sum(piece.nbytes for piece in y._store.pieces_in(y._box)) == array.nbytes
    assert array.tolist() == [1, 2, 2, 2]


def test_a_join_keeps_the_region_of_a_read_that_is_then_refused(monkeypatch):
    @wb.codelet
    def count(y: wb.Commute):
        y += 1

    def outlet(*args, make=Store.outlet):
        made.append(weakref.ref(region := make(*args)))
        return region

    made = []
    monkeypatch.setattr(Store, "outlet", outlet)
    with wb.Runtime(cpus=1, devices=[], memory_limit={"host": "1 MB"}) as runtime:
        y = wb.empty(8, float)
        with y[:4].acquire(wb.W) as values:
            values[...] = 0
            count(y[:4])
            with pytest.raises(wb.DataError, match="no task has written"):
                y.read()
            gc.collect()
            assert runtime._executor.engine.state.pending == 2 and made[0]()
        assert (y[:4].read() == 1).all()


def test_a_finalizer_cannot_read_data_that_was_dropped_with_it(cpu):
    class Model:
        def __del__(self):
            wb.wait()
            with pytest.raises(wb.DataError) as caught:
                self.weights.read()
            errors.append(caught.value)

    model, errors = Model(), []
    model.itself, model.weights = model, wb.empty(4, float)
    with model.weights.acquire(wb.W) as values:
        values[...] = 1
    del model
    gc.collect()
    assert "given back" in str(errors[0])


def test_freeing_what_was_given_back_runs_no_python_that_could_swallow_an_interrupt(cpu, add):
    add(1.0, y := wb.register(np.zeros(1)))
    y.unregister()
    add(1.0, np.zeros(1))  # The coordinator lets go of the earlier array.
    calls, store = [], weakref.ref(y._store)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    del y
    sys.setprofile(None)
    assert store() is None and not calls


def test_a_closed_engine_points_to_no_operation(opencl, add):
    engine = opencl._executor.engine
    add.options(on="opencl")(1.0, np.zeros(4))
    opencl.close()
    assert not engine.state.operations.first and not engine.state.spare_operation


def test_a_call_that_is_interrupted_on_its_way_in_keeps_no_data(cpu, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    @wb.codelet(target="python")
    def touch(y: wb.RW):
        pass

    y = wb.register(np.zeros(1))
    store = weakref.ref(y._store)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cpu._executor.engine, "submit", interrupted)
        touch(y)
    del y
    touch(np.zeros(1))
    wb.wait()
    gc.collect()
    assert store() is None

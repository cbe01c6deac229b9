"""What variants return, tasks as arguments, and the waits for both."""

import asyncio
import collections
import dataclasses
import importlib
import random
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse

import workbench as wb

pytestmark = pytest.mark.timeout(120)

python = wb.codelet(target="python")
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Box:
    item: object


@python
def same(value):
    return value


@python
def inverse(x):
    return 1 / x


@python
def ramp(n: int):
    return np.arange(float(n))


@python
def once_set(event, value):
    assert event.wait(60)
    return value


@wb.codelet
def describe(x: wb.R, a: float):
    return a * x.sum(), Pair(x.min(), x.max()), x[1:], x * a


def pandas():
    """A machine for the GPU's tests may lack it."""
    return importlib.import_module("pandas")


@pytest.fixture
def event(cpu):
    yield (event := threading.Event())
    event.set()


@pytest.mark.parametrize("settings", [{}, {"debug": True}, {"mode": "step"}], ids=str)
def test_each_task_has_its_own_value_and_none_of_it_is_the_tasks_memory(settings):
    interpreted = python(describe._callee.variants.active[0].snapshot.function)
    with wb.Runtime(cpus=2, devices=[], **settings):
        x = wb.register(np.arange(4.0))
        tasks = [(k(x, a), a) for a in range(5) for k in (describe, interpreted)]
        x[...] = -1
        wb.wait()
    for task, a in tasks:
        total, pair, rest, scaled = task.result()
        assert (total, pair.high, list(rest), list(scaled)) == (
            6 * a, 3, [1, 2, 3], [0, a, 2 * a, 3 * a],
        )  # fmt: skip
        assert rest.flags.writeable and task.result() is task.result()


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: x, lambda v: v),
        (lambda x: {"a": [Box(x[::1])]}, lambda v: v["a"][0].item),
        (lambda x: pandas().DataFrame(x[:, None], copy=False), lambda v: v[0]),
        (lambda x: pandas().Series(0, pandas().Index(x, copy=False)), lambda v: v.index),
        (lambda x: scipy.sparse.csr_array((x, [0, 1, 2], [0, 3])), lambda v: v.data),
        (np.ma.masked_array, lambda v: v.data),
    ],
)
def test_a_view_of_an_argument_is_copied_wherever_it_hides(cpu, wrap, unwrap):
    @python
    def wrapped(wrap, x: wb.RW):
        return wrap(x)

    x = wb.register(np.array([1.0, 2, 3]))
    task = wrapped(wrap, x)
    x[...] = 0
    wb.wait()
    assert list(unwrap(task.result())) == [1, 2, 3]


def test_a_value_is_not_the_global_that_later_tasks_read(cpu):
    small, large = {"a": np.zeros(2)}, np.zeros(10_000)

    @python
    def constants():
        return small, large[:]

    first = constants().result()
    first[0]["a"][0] = first[1][0] = 1
    second = constants().result()
    assert second[0]["a"][0] == second[1][0] == large[0] == 0


def test_a_task_stands_for_its_value_wherever_it_lies_among_the_arguments(event):
    @python
    def collect(items, *, scale: float, x: wb.R, xs: list[wb.R]):
        return items, scale, x.sum(), len(xs[1])

    one, nothing, array = once_set(event, 1), same(None), ramp(same(4))
    task = collect([one, (nothing, 2), {"k": Box(one)}], scale=one, x=array, xs=[array, array])
    assert not task.done()
    event.set()
    assert task.result() == ([1, (None, 2), {"k": Box(1)}], 1.0, 6.0, 4)


def test_repeated_calls_each_take_their_own_data_as_it_was_at_the_call(event):
    @python
    def echo(ready, settings, n: np.int8, name):
        return settings, n, name

    ready, settings, tasks = once_set(event, None), {"sizes": []}, []
    for n in range(9):
        settings["sizes"].append(Box(n) if n == 7 else same(n) if n == 8 else n)
        tasks.append(echo(ready, settings, n, str(n)))
    event.set()
    sizes = [*range(7), Box(7), 8]
    assert [t.result() for t in tasks] == [({"sizes": sizes[: n + 1]}, n, str(n)) for n in range(9)]
    assert {type(task.result()[1]) for task in tasks} == {np.int8}


def test_a_numba_variant_is_compiled_for_the_values_when_it_runs(event):
    @wb.codelet
    def shift(given, x: wb.R, y: wb.RW):
        (low, high), by = given
        for i in wb.parallel(len(y)):
            y[i] += x[i] * high + low + by + offset
        return x

    y, expected, pair = wb.zeros(3), np.zeros(3), once_set(event, (1, 2))
    for offset in range(3):
        last = shift((pair, 10), ramp(3), y)
        expected += np.arange(3) * 2 + 11 + offset
    event.set()
    assert list(y.read()) == list(expected) and list(last.result()) == [0, 1, 2]
    with pytest.raises(wb.TaskError, match="Index 2 is outside axis 0 of 'x'"):
        shift((pair, 10), ramp(2), y).wait()


def test_a_list_of_numbers_reaches_numba_in_their_common_type(cpu):
    @wb.codelet
    def last(items):
        return items[-1]

    assert last([same(np.float32(1)), inverse(10)]).result() == 0.1
    with pytest.raises(wb.TaskError, match="differ in type"):
        last([same(1), ramp(1)]).wait()


def test_a_kernel_in_c_takes_a_real_number_later_and_an_array_at_the_call(
    accelerator, add, c_codelet, tmp_path
):
    y = wb.zeros(2)
    with wb.record(data=True) as run:
        task = add.options(on=accelerator)(inverse.options(after="later")(4), y)
        same.options(tag="later")(0)
        c_codelet(accelerator, "plus(const double* x, double* y)", "if (i < 2) y[i] += x[i];")(
            ramp(2), y
        )
    assert list(y.read()) == [0.25, 1.25] and task.worker.startswith(accelerator)
    run.save(tmp_path / "run.wbrun")
    wb.load(tmp_path / "run.wbrun").rerun()
    y[...] = ramp(2)
    assert list(y.read()) == [0, 1]
    add.options(on=accelerator)(inverse(0), y)
    with pytest.raises(wb.TaskError, match="ZeroDivisionError"):
        y.read()


def test_a_check_compares_what_the_variants_return(cpu):
    def checked(other):
        first = wb.codelet("def k(x: wb.R):\n    return x.sum(), x", target="python", label="a")
        source = f"def k(x: wb.R):\n    return {other}"
        return first.add_variant("python", source, label="b").check(np.ones(3))

    assert checked("3, x.copy()")
    assert "result()[0][()] is 4" in str(checked("4, x"))
    assert "shape (2,)" in str(checked("3, x[1:]")) and not checked("None")


def test_nobody_sees_what_another_does_to_a_value(event):
    @python
    def grown(items, ready):
        items.append(len(items))
        return items

    first, ready = same([0]), once_set(event, None)
    before = grown(first, ready)
    first.result().append("mine")
    after = grown(first, ready)
    first.result().clear()
    event.set()
    assert (before.result(), after.result()) == ([0, 1], [0, "mine", 2])


def test_calls_share_one_copy_of_a_large_value_that_the_user_has(event):
    @python
    def place(x, ready):
        return x.ctypes.data, x[0]

    (source := ramp(100_000)).result()[0] = 5
    ready = once_set(event, None)
    tasks = [place(source, ready) for _ in range(4)]
    source.result()[0] = 6
    event.set()
    assert [first for _, first in {task.result() for task in tasks}] == [5]


def mix(a, b, y: wb.RW):
    y[a % len(y)] += b
    return (int(y.sum()) * 7 + 100 // (a % 11)) % 1009


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_give_what_plain_calls_do(cpu, seed):
    rng, codelets = random.Random(seed), [python(mix), wb.codelet(mix)]
    arrays = [np.zeros(3, int) for _ in range(4)]
    handles, spoiled = [wb.zeros(3, int) for _ in arrays], set()
    # Each is a task and its value, which is None if it is not to succeed.
    known = [(same(n), n) for n in range(1, 9)]
    for _ in range(300):
        (a, first), (b, second), at = *rng.choices(known[:8] + known[-5:], k=2), rng.randrange(4)
        if rng.random() < 0.3:
            handles[at][...] = arrays[at][...] = 1
            spoiled.discard(at)
        if first is None or second is None or at in spoiled or not first % 11:
            spoiled.add(at)
        value = None if at in spoiled else mix(first, second, arrays[at])
        known.append((rng.choice(codelets)(a, rng.choice([b, second or b]), handles[at]), value))
    found = {
        task: None if task.exception() else task.result() for task in wb.as_completed(dict(known))
    }
    assert found == dict(known) and 50 < sum(value is None for _, value in known) < 250


def test_a_failed_point_cancels_and_poisons_only_what_needs_it(cpu, add):
    tasks = [inverse(x) for x in (1, 0, 2)]
    later, y = [same([task]) for task in tasks], wb.zeros(1)
    add(tasks[1], y)
    with pytest.raises(wb.TaskError, match=r"(?s)2 of 6 tasks.*ZeroDivisionError") as caught:
        wb.wait(tasks + later)
    assert len(caught.value.errors) == 1 and later[1].cancelled()
    assert "0.5" in tasks[2]._repr_html_()
    assert [later[0].result(), later[2].result()] == [[1], [0.5]]
    for use in (tasks[1].result, later[1].result, y.read):
        with pytest.raises(wb.TaskError, match="ZeroDivisionError"):
            use()
    wb.wait()


def test_tasks_are_yielded_as_they_end_and_a_timeout_leaves_them_running(event):
    slow = once_set(event, 0)
    quick, withdrawn = [inverse(x) for x in range(5000)], same(slow)
    withdrawn.cancel()
    ended = wb.as_completed([slow, withdrawn, *quick, slow])
    assert {next(ended) for _ in range(5001)} == {withdrawn, *quick}
    waits = [slow.result, slow.wait, lambda timeout: wb.wait([slow], timeout), wb.wait]
    for wait in [*waits, lambda timeout: list(wb.as_completed([slow], timeout))]:
        with pytest.raises(TimeoutError):
            wait(timeout=0.001)
    event.set()
    assert list(ended) == [slow] and slow.result(timeout=0) == 0 and quick[0].exception()


def test_a_wait_with_a_timeout_is_no_deadlock(cpu):
    with (x := wb.ones(2)).acquire():
        task = x.read_async()
        with pytest.raises(TimeoutError):
            task.result(timeout=0.1)
        with pytest.raises(wb.DeadlockError):
            next(wb.as_completed([task]))


def test_asyncio_gives_the_values(event):
    async def main():
        slow, tasks = once_set(event, 7), [inverse(x) for x in (1, 0, 2)]
        done, pending = await asyncio.wait([slow, tasks[0]], return_when=asyncio.FIRST_COMPLETED)
        assert ([task.result() for task in done], pending) == ([1], {slow})
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow, 0.001)
        one, error, half = await asyncio.gather(*tasks, return_exceptions=True)
        assert (one, type(error), half) == (1, wb.TaskError, 0.5)
        first, second = asyncio.as_completed([slow, tasks[2]])
        assert await first == 0.5
        event.set()
        assert await second == await slow == 7

    asyncio.run(main())


def test_a_value_goes_with_its_task_once_those_that_take_it_have_run(event):
    made = []

    @python
    def make():
        made.append(weakref.ref(array := np.ones(100_000)))
        return array

    @python
    def total(x, ready):
        return x.sum()

    wb.wait(total(make(), 0) for _ in range(5))
    with wb.record(data=True) as run:
        kept, later = make.options(tag="kept")(), total(make(), once_set(event, 0))
        wb.wait(make() for _ in range(4))
        event.set()
    assert sum(each() is not None for each in made) == 1
    del kept
    assert not any(each() is not None for each in made) and later.result() == 100_000 and run


def test_a_step_returns_a_task_with_its_value():
    with wb.Runtime(devices=[], mode="step") as runtime:
        inverse(inverse(4))
        assert [runtime.step().result() for _ in range(2)] == [0.25, 4]


def test_a_value_outlasts_its_runtime(cpu):
    with wb.Runtime(devices=[]):
        earlier = inverse(4)
    assert inverse(earlier).result() == 4


@pytest.mark.parametrize("settings", [{}, {"mode": "step"}, {"debug": True}], ids=str)
def test_a_devices_arrays_come_back_as_they_were_at_the_end_of_their_task(accelerator, settings):
    on_device = wb.codelet(target={"cuda": "cupy", "opencl": "pyopencl"}[accelerator])

    @on_device
    def advance(a: float, y: wb.RW):
        y += a
        return {"y": y, "first": y[0], "a": a}

    @on_device
    def after_yield(y: wb.R, own):
        doubled = y * 2
        yield
        return doubled if own else y

    with wb.Runtime(cpus=1, devices=[accelerator], **settings):
        y = wb.zeros(3)
        tasks = [advance(same(1) if step % 2 else 1, y) for step in range(8)]
        for step, task in enumerate(tasks, start=1):
            value = task.result()
            assert type(value["y"]) is np.ndarray and type(value["first"]) is np.float64
            assert (list(value["y"]), value["first"], value["a"]) == ([step] * 3, step, 1)
        assert list(after_yield(y, True).result()) == [16] * 3
        with pytest.raises(wb.TaskError, match="after its `yield`"):
            after_yield(y, False).wait()


def test_values_travel_to_remote_workers_and_back(scheduler_address):
    class Point:
        def __init__(self, x):
            self.x = x

        def twice(self):
            return 2 * self.x

    @python
    def point(parts, large):
        return Point(parts[0] + large.sum())

    method = Point.twice
    with wb.Runtime(cpus=1, devices=[], remote=scheduler_address):
        x, there = wb.register(np.arange(4.0)), {"on": "remote"}
        parts = describe.options(**there)(x, 2.0)
        again = describe.options(**there)(ramp.options(**there)(4), inverse(0.5))
        made = point.options(**there)(parts, ramp.options(**there)(10_000))
        x[...] = 0
        assert made.result().twice() == 2 * (12 + 49_995_000) and made.worker.startswith("remote")
        assert type(made.result()) is Point and Point.twice is method
        assert list(parts.result()[2]) == list(again.result()[2]) == [1, 2, 3]
        with pytest.raises(wb.TaskError, match="cannot be pickled"):
            python(lambda: threading.Lock()).options(**there)().wait()


@pytest.mark.parametrize("from_file", [False, True])
def test_a_rerun_computes_the_values_again(cpu, tmp_path, from_file):
    @python
    def store(parts, x: wb.R, y: wb.W):
        y[...] = x.sum() * parts["by"] + parts["earlier"]

    earlier, y = inverse(4), wb.empty(2)
    with wb.record(data=True) as run:
        store({"by": inverse(same(2)), "earlier": earlier}, ramp(100_000), y)
    assert y.read()[0] == 4_999_950_000 / 2 + 0.25
    run.save(path := tmp_path / "run.wbrun")
    again = (wb.load(path) if from_file else run).rerun()
    assert len(run._trace.edges) >= 3 and len(again._trace.edges) >= 3
    assert sum(map(len, wb.load(path)._trace.attachments.values())) < 20_000


def test_a_graph_runs_calls_that_return_values(cpu):
    @wb.codelet
    def count(y: wb.RW):
        y += 1
        return y[0]

    y = wb.zeros(1)
    with wb.capture() as graph:
        calls = [count(y) for _ in range(3)]
    wb.wait([count(y)])
    graph.launch().wait()
    assert count(y).result() == 5
    with pytest.raises(wb.DeadlockError, match="was captured"):
        wb.wait(calls)

"""A program that does everything at once for a long time. `test_soak.py` interrupts it.

Each thread works on arrays of its own, and does the same to a NumPy array beside each. All values
are small whole numbers, so results must be equal to the last bit.
"""

import collections
import faulthandler
import gc
import itertools
import json
import random
import signal
import sys
import threading
import time
import weakref

import numpy as np
import psutil

import workbench as wb
from workbench.engine.constants import PAGE_ROWS
from workbench.execution.log import log
from workbench.execution.tasks import failures

SIDE, TILE, MODULUS = 32, 16, 1009
ARRAY_BYTES = SIDE * SIDE * 8
LIMITS = {
    "device": {"opencl": 4 * ARRAY_BYTES},
    "host": {"opencl": 4 * ARRAY_BYTES, "host": 8 * ARRAY_BYTES},
}
THREADS, FEWEST_ACTIONS, PATIENCE = 2, 12, 240

STEP = {
    "numba": """
        def advance(a: int, x: wb.R, y: wb.RW):
            for i in range(y.shape[0]):
                for j in range(y.shape[1]):
                    y[i, j] = (FACTOR * y[i, j] + x[i, j] + a) % 1009
    """,
    "opencl": """
        __kernel void advance(long a, __global const long* x, __global long* y) {
            size_t i = get_global_id(0);
            y[i] = (FACTOR * y[i] + x[i] + a) % 1009;
        }
    """,
}


def define_step(factor, into=None):
    """Do what running the two cells of `step` does."""
    for target, text in STEP.items():
        source = text.replace("FACTOR", str(factor))
        into = into.add_variant(target, source) if into else wb.codelet(source, target=target)
    return into


@wb.codelet(target="python")
def fill(a: int, y: wb.W):
    y[...] = a


@wb.codelet(target="python")
def fail_in_python(y: wb.RW):
    raise KeyError("planted")


@wb.codelet
def fail_in_numba(y: wb.RW):
    raise ValueError("planted")


@wb.codelet(target="python")
def add_up(x: wb.R, total: wb.Reduce):
    total += x.sum()


@wb.codelet(target="python")
def count(total: wb.Commute):
    total += 1


@wb.codelet
def touch(y: wb.RW):
    pass


class User:
    """One thread's data and actions. An action says what it will do before it does so."""

    def __init__(self, seed, shared):
        self.chance, self.shared = random.Random(seed), shared
        self.done, self.counted = collections.Counter(), 0
        self.start_afresh()

    def start_afresh(self):
        self.factor, self.step, self.graph = 2, define_step(2), None
        self.expected = np.arange(SIDE * SIDE).reshape(SIDE, SIDE) % MODULUS
        self.array = self.expected.copy()
        self.data = wb.register(self.array)
        self.possible = []

    def act(self, actions):
        action = self.chance.choices(list(actions), list(actions.values()))[0]
        self.possible = [self.expected]
        getattr(self, action)()
        self.done[action] += 1

    def recover(self):
        """After Ctrl-C, the data must be as it was before or after some call of the action."""
        if self.possible:
            values = self.data.read()
            assert any((values == each).all() for each in self.possible), "half of a call"
            self.expected = values
        else:
            self.start_afresh()

    def some_call(self):
        """Return a call on two regions that do not overlap: whole rows, or a strided tile."""
        a, width = self.chance.randrange(4), self.chance.choice([SIDE, SIDE, TILE])
        first, second = self.chance.sample(range(0, SIDE, 8), 2)
        column = self.chance.randrange(0, SIDE, width)
        x, y = (np.s_[row : row + 8, column : column + width] for row in (first, second))
        return self.factor, a, x, y

    def link_uses(self, factor, a, x, y):
        values = self.expected.copy()
        values[y] = (factor * values[y] + values[x] + a) % MODULUS
        self.possible.append(values)
        self.expected = values

    def submit(self, call, on, step=None):
        _, a, x, y = call
        options = {"on": on, "priority": self.chance.randrange(2)}
        return (step or self.step).options(**options)(a, self.data[x], self.data[y])

    def somewhere(self):
        return self.chance.choice(["cpu", "opencl", None])

    def scattered(self):
        for _ in range(6):
            self.link_uses(*(call := self.some_call()))
            task = self.submit(call, self.somewhere())
        if self.chance.random() < 0.5:
            task.wait()

    def chain(self):
        call, on = self.some_call(), self.chance.choice(["cpu", "opencl", "opencl"])
        for _ in range(20):
            self.link_uses(*call)
            self.submit(call, on)

    def share(self):
        """Call a codelet that another thread may be defining again."""
        self.link_uses(*(call := (2, *self.some_call()[1:])))
        self.submit(call, self.somewhere(), self.shared["step"])

    def commute(self):
        count(self.shared["count"])
        self.counted += 1

    def redefine(self):
        self.possible, self.factor = [], self.chance.choice([2, 3])
        self.step = define_step(self.factor, self.chance.choice([self.step, None]))

    def redefine_shared(self):
        define_step(2, self.shared["step"])

    def capture(self):
        calls = [self.some_call() for _ in range(4)]
        on = self.somewhere()
        # It takes this many for a bundle on an OpenCL device.
        calls *= 64 if on == "opencl" and self.chance.random() < 0.2 else 2
        with wb.capture() as graph:
            for call in calls:
                self.submit(call, on)
        self.graph = graph, calls

    def launch(self):
        if self.graph is None:
            self.capture()
        graph, calls = self.graph
        for call in calls:
            self.link_uses(*call)
        launch = graph.launch()
        if self.chance.random() < 0.5:
            launch.wait()

    def fail(self):
        """A failure spoils a temporary and what is computed from it, until that is written anew."""
        first, second = wb.empty((8, SIDE), np.int64), wb.empty((8, SIDE), np.int64)
        fill(1, first), fill(2, second)
        self.step.options(on=self.somewhere())(0, self.data[:8], first)
        self.chance.choice([fail_in_python, fail_in_numba])(first)
        self.step.options(on=self.somewhere())(0, first, second)
        try:
            second.read()
        except wb.TaskError as error:
            assert "planted" in str(error), error
        else:
            raise AssertionError("spoiled data was read")
        fill(5, second)
        assert (second.read() == 5).all()

    def temporaries(self):
        """Drop handles while their tasks are pending."""
        x, y = np.s_[:8], np.s_[8:16]
        temporary = wb.empty((8, SIDE), np.int64)
        fill(0, temporary)
        self.step.options(on=self.somewhere())(0, self.data[x], temporary)
        self.link_uses(self.factor, 1, x, y)
        self.step.options(on=self.somewhere())(1, temporary, self.data[y])

    def plain(self):
        y = np.ones((8, SIDE), np.int64)
        self.step.options(on=self.somewhere())(0, self.expected[:8], y)
        assert (y == (self.factor + self.expected[:8]) % MODULUS).all()

    def reduce(self):
        total = wb.register(np.zeros(1, np.int64))
        for tile in self.data.tiles(TILE):
            add_up(tile, total)
        assert total.read()[0] == self.expected.sum()

    def drop(self):
        """The array comes back up to date when its last handle goes."""
        self.possible, dropped = [], weakref.ref(self.data)
        self.data = self.graph = None
        self.data = wb.register(self.array)
        if self.data is dropped():  # Garbage, such as an interrupt's frames, still has it.
            self.done["not yet dropped"] += 1
            np.testing.assert_array_equal(self.data.read(), self.expected)
        else:
            np.testing.assert_array_equal(self.array, self.expected)

    def check(self):
        np.testing.assert_array_equal(self.data.read(), self.expected)
        with self.data[8:].acquire(wb.R) as values:
            np.testing.assert_array_equal(values, self.expected[8:])


ACTIONS = {
    "scattered": 4,
    "chain": 3,
    "share": 2,
    "redefine": 1,
    "capture": 1,
    "launch": 3,
    "fail": 2,
    "temporaries": 2,
    "plain": 1,
    "reduce": 1,
    "drop": 1,
    "check": 3,
}


class Interrupts:
    """As in a notebook, SIGINT is an error only while a cell runs."""

    def __init__(self):
        self.in_cell, self.count = False, 0
        signal.signal(signal.SIGINT, self._handle)
        sys.unraisablehook = self._note_unraisable

    def _note_unraisable(self, event):
        # Python cannot raise from a finalizer. The user would press Ctrl-C again.
        if event.exc_type is not KeyboardInterrupt:
            sys.__unraisablehook__(event)

    def _handle(self, *_):
        if self.in_cell:
            self.in_cell = False
            raise KeyboardInterrupt

    def run_cell(self, user):
        try:
            self.in_cell = True
            user.act(ACTIONS | {"redefine_shared": 1})
            self.in_cell = False
        except KeyboardInterrupt:
            self.count += 1
            user.recover()
        finally:
            self.in_cell = False


def run_stage(users, interrupts, seconds, rest):
    end, errors = time.monotonic() + seconds, []

    def keep(act):
        for done in itertools.count():
            if errors or ((began := time.monotonic()) > end and done >= FEWEST_ACTIONS):
                return
            act()
            time.sleep(min(rest * (time.monotonic() - began), 0.5))

    def submit(user):
        try:
            keep(lambda: user.act(ACTIONS | {"commute": 2}))
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=submit, args=[user], daemon=True) for user in users[1:]]
    for thread in threads:
        thread.start()
    keep(lambda: interrupts.run_cell(users[0]))
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    try:
        wb.wait()
    except wb.TaskError as failure:  # An interrupt came before the user had looked.
        assert all("planted" in str(error) for error in failure.errors), failure


def settle(users, shared):
    """Bring what is bounded to the same state each time, so that anything else stands out."""
    idle = wb.register(np.zeros(1))
    for _ in range(3):
        for _ in range(PAGE_ROWS):
            touch(idle)
        wb.wait()
    for user in users:
        for action in ("drop", "redefine", "redefine_shared"):
            user.act({action: 1})
    gc.collect()
    users[0].act({"share": 1})
    wb.runtime()._executor.failures._most = 0
    wb.wait()


def measure(users):
    gc.collect()
    ours = (type(each) for each in gc.get_objects())
    kinds = collections.Counter(k.__qualname__ for k in ours if "workbench" in str(k.__module__))
    process = psutil.Process()
    return {
        "actions": sum(user.done.total() for user in users),
        "resident": process.memory_info().rss,
        "blocks": sys.getallocatedblocks(),
        "files": process.num_fds(),
        "threads": process.num_threads(),
        "objects": kinds,
    }


def main(limit, seconds, seed, rest):
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
    # The log is bounded, and these bounds are reached before the first measurement.
    log._TRANSFERS_KEPT = log._USES_KEPT = log._EVICTIONS_KEPT = log._GONE_ARRAYS_KEPT = 20
    log._PAGES_KEPT, failures._KEPT = 1, 5
    interrupts, stages = Interrupts(), max(3, min(8, int(seconds // 30)))
    with wb.Runtime(cpus=2, devices=["opencl"], memory_limit=LIMITS[limit]) as runtime:
        shared = {"step": define_step(2), "count": wb.register(np.zeros(1))}
        users = [User(seed + index, shared) for index in range(1 + THREADS)]
        for action in ACTIONS:  # This compiles everything.
            users[0].act({action: 1})
        for factor in (2, 3):
            define_step(factor).options(on="cpu")(0, *np.zeros((2, 8, SIDE), np.int64))
        print("ready", flush=True)
        for _ in range(stages):
            faulthandler.dump_traceback_later(seconds / stages + PATIENCE, exit=True)
            run_stage(users, interrupts, seconds / stages, rest)
            settle(users, shared)
            print(json.dumps(measure(users)), flush=True)
        assert shared["count"].read()[0] == sum(user.counted for user in users)
        evictions = runtime.statistics().evictions
    for user in users:
        np.testing.assert_array_equal(user.array, user.expected)
        assert user.array.flags.writeable
    report = {
        "actions": sum((user.done for user in users), collections.Counter()),
        "interrupts": interrupts.count,
        "evictions": evictions,
        "threads": [thread.name for thread in threading.enumerate()],
    }
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))

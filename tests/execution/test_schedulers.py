import threading

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from workbench.traces.trace import Reason

# Each side does the same sum, and one of them goes over it more often.
LOPSIDED = """
import sys
@wb.codelet
def first(cpu: int, device: int, y: wb.RW):
    for _ in range(cpu):
        y[0] = y[0] * 0.5 + 1
source = '''%s void kernel_(int device, %s double* y) {
    double v = y[0];
    for (int i = 0; i < device; i++) v = v * 0.5 + 1;
    y[0] = v;
}'''
kind = KIND
words = ("__global__", "") if kind == "cuda" else ("__kernel", "__global")
first.add_variant(kind, source % words, threads=1, block=1)
@wb.codelet
def second(cpu: int, device: int, y: wb.RW):
    for _ in range(cpu):
        y[0] = 1 + y[0] * 0.5
second.add_variant(kind, (source % words).replace("v * 0.5 + 1", "1 + v * 0.5"), threads=1, block=1)
with wb.Runtime(cpus=2, devices=[kind], scheduler="dmda"):
    x, y = wb.register(np.zeros(1)), wb.register(np.zeros(1))
    tasks = [(first(10**4, 3 * 10**6, x), second(3 * 10**6, 10**4, y)) for _ in range(COUNT)]
    assert x.read() == y.read() == 2
    print(sum(a.worker.startswith("cpu") for a, _ in tasks))
    print(sum(b.worker.startswith(kind) for _, b in tasks))
"""


@pytest.mark.parametrize("kind", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_codelets_find_their_better_side_and_a_new_process_knows_it(kind, script):
    require(kind)
    # A GPU is thought fast until it has enough samples, which one process's trials do not give.
    for count, fewest in [(100, 91)] * (1 + (kind == "cuda")) + [(8, 8)]:
        result = script(LOPSIDED.replace("KIND", repr(kind)).replace("COUNT", str(count)))
        assert result.returncode == 0, result.stderr
        assert min(map(int, result.stdout.split())) >= fewest, result.stdout


def noting(seen):
    @wb.codelet(target="python")
    def note(what, x: wb.R):
        seen.append(what)

    return note


class Backwards(wb.Policy):
    def rank(self, task):
        return task.priority


@pytest.mark.parametrize(
    ("scheduler", "sign"),
    [("eager", 0), ("prio", -1), ("lws", -1), ("dmda", -1), ("dmdas", -1), (Backwards, 1)],
)
def test_cpu_tasks_run_in_the_schedulers_order_also_after_a_switch(scheduler, sign, gate):
    seen = []
    note, priorities = noting(seen), np.random.default_rng(0).integers(-5, 5, 100).tolist()
    with wb.Runtime(
        cpus=1, devices=[], scheduler="prio" if scheduler == "eager" else "eager"
    ) as runtime:
        x = wb.register(np.zeros(1))
        runtime.scheduler = scheduler
        assert runtime.scheduler == scheduler or isinstance(runtime.scheduler, scheduler)
        gate.hold(x)
        for number, priority in enumerate(priorities):
            note.options(priority=priority)(number, x)
        gate.open()
    assert seen == sorted(range(100), key=lambda number: sign * priorities[number])


@pytest.mark.parametrize(("scheduler", "order"), [("prio", "ab"), ("lws", "ba")])
def test_under_lws_a_worker_goes_on_with_what_it_made_ready(scheduler, order, gate):
    seen = []
    with wb.Runtime(cpus=1, devices=[], scheduler=scheduler):
        x, y, note = wb.register(np.zeros(1)), wb.register(np.zeros(1)), noting(seen)
        gate.hold(x)
        gate.entered.wait()
        note("a", y), note("b", x)
        gate.open()
    assert "".join(seen) == order


def test_under_lws_an_idle_worker_steals(gate):
    both = threading.Barrier(2, timeout=30)

    @wb.codelet(target="python")
    def meet(x: wb.R):
        both.wait()

    with wb.Runtime(cpus=2, devices=[], scheduler="lws"):
        x = wb.register(np.zeros(1))
        gate.hold(x)
        tasks = [meet(x), meet(x)]
        gate.open()
    assert {task.worker for task in tasks} == {"cpu:0", "cpu:1"}


def test_a_users_policy_places_every_task_and_its_options_are_logged(accelerator, add):
    class ByPriority(wb.Policy):
        def choose(self, task, options):
            assert task.name == "add"
            return options[task.priority]

    wb.runtime().scheduler = ByPriority
    with wb.record() as run:
        handles = [wb.register(np.zeros(10)) for _ in range(8)]
        tasks = [add.options(priority=n % 2)(1, y) for n, y in enumerate(handles)]
    assert [task.worker.partition(":")[0] for task in tasks] == ["cpu", accelerator] * 4
    host, other = tasks[0].estimates
    assert (host.node, other.node) == ("host", f"{accelerator}:0")
    assert (host.missing_bytes, other.missing_bytes) == (0, 80)
    assert other.finish >= other.transfer + other.duration > other.duration > 0
    logged = run._trace.estimates
    assert logged["reason"].tolist() == [Reason.CHOSEN, 0, 0, Reason.CHOSEN] * 4
    assert logged["duration"][1] == pytest.approx(other.duration)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"choose": lambda self, task, options: 1 / 0}, "ZeroDivisionError"),
        ({"choose": lambda self, task, options: "cpu"}, "one of its options"),
        ({"rank": lambda self, task: None}, "TypeError"),
        ({"choose": lambda self, task, options: wb.wait()}, "cannot wait"),
    ],
)
def test_a_policy_that_fails_is_reported_and_loses_no_task(opencl, add, method, words):
    opencl.scheduler = type("Mine", (wb.Policy,), method)
    y = wb.register(np.zeros(1))
    for _ in range(5):
        add(1, y)
    with pytest.raises(wb.TaskError, match=f"(?s)scheduler Mine failed.*{words}"):
        wb.wait()
    assert y.read() == 5
    assert opencl.scheduler == "dmdas"


@pytest.mark.parametrize(("scheduler", "error"), [("best", ValueError), (min, TypeError)])
def test_a_wrong_scheduler_changes_nothing(cpu, scheduler, error):
    with pytest.raises(error, match="eager"):
        cpu.scheduler = scheduler
    assert cpu.scheduler == "dmdas"


def test_models_are_saved_without_closing(opencl, add, monkeypatch):
    saved = threading.Event()
    monkeypatch.setattr(opencl._executor._model_store, "save", lambda *_: saved.set())
    add.options(on="opencl")(1, np.zeros(1))
    assert saved.wait(30)

"""The entry points with which the dispatcher gets tasks, and hands them back."""

from workbench.engine.leases import void_leases
from workbench.engine.lifecycle import (
    advance,
    end_settled,
    may_start,
    wake_workers,
)
from workbench.engine.poison import calls_run, is_bundle
from workbench.engine.records import (
    ABANDONED,
    MAIL_WORDS,
    NOT_YET,
    RUNNING,
    State,
    Task,
    Worker,
)
from workbench.engine.sync import (
    free_bell,
    lock,
    new_bell,
    notify_all,
    unlock,
    wait,
)
from workbench.engine.unsafe import compiled, load, read_clock, store


def collect_mail(engine_at: int, buffer: int, capacity: int) -> int:
    """Move up to `capacity` letters to `buffer`, and return how many."""
    engine = State(engine_at)
    lock(engine)
    words = min(engine.mail.size - engine.mail_read, capacity * MAIL_WORDS)
    for at in range(words):
        store(buffer, at, load(engine.mail.data, engine.mail_read + at))
    engine.mail_read += words
    if 2 * engine.mail_read >= engine.mail.size:
        engine.mail.size -= engine.mail_read
        for at in range(engine.mail.size):
            store(engine.mail.data, at, load(engine.mail.data, engine.mail_read + at))
        engine.mail_read = 0
    engine.urgent = engine.mail.size != 0
    unlock(engine)
    return words // MAIL_WORDS


def wait_for_mail(engine_at: int, timeout_us: int) -> int:
    engine, bell = State(engine_at), new_bell()
    lock(engine)
    if not engine.urgent and not engine.poked:
        wait(engine, engine.has_mail, bell, 0, timeout_us)
    engine.poked = 0
    unlock(engine)
    free_bell(bell)
    return 0


def poke(engine_at: int) -> int:
    """End the dispatcher's present or next wait for mail."""
    engine = State(engine_at)
    lock(engine)
    if not engine.closed:
        engine.poked = 1
        notify_all(engine, engine.has_mail)
    unlock(engine)
    return 0


def obstacle_of(engine_at: int, task_at: int) -> int:
    """Return why a task that was offered has since been cancelled, or 0."""
    engine = State(engine_at)
    lock(engine)
    cause = _late_obstacle(engine, Task(task_at))
    unlock(engine)
    return cause


@compiled
def _late_obstacle(engine: State, task: Task) -> int:
    return ABANDONED if engine.abandoning and not task.cause else task.cause


def issue(engine_at: int, task_at: int, leads: int) -> int:
    """Note that a task goes to a device, so that its successors can queue up if it `leads`.

    If it has been cancelled since it was offered, return why instead, or NOT_YET during a pause.
    """
    engine, task = State(engine_at), Task(task_at)
    lock(engine)
    cause = _late_obstacle(engine, task)
    if not cause and not may_start(engine, task):
        cause = NOT_YET
    task.started = cause == 0
    void_leases(engine, task)
    if task.started and leads and not task.commutes and not is_bundle(task):
        task.issued = 1
        for index in range(task.successors.size):
            edge = load(task.successors.data, index)
            if not edge & 1:
                successor = Task(edge)
                successor.unissued -= 1
                advance(engine, successor)
    unlock(engine)
    return cause


def park(engine_at: int, tasks: int) -> int:
    """Say how many offered tasks cannot start. The next letter makes that 0 again."""
    engine = State(engine_at)
    lock(engine)
    if engine.mail.size == 0 and engine.parked != tasks:
        engine.parked = tasks
        engine.changes += 1
    unlock(engine)
    return 0


def mark_running(engine_at: int, task_at: int, worker: int) -> int:
    engine, row = State(engine_at), Task(task_at).row
    lock(engine)
    row.start, row.worker, row.status = read_clock(engine.clock), worker, RUNNING
    engine.changes += 1
    unlock(engine)
    return 0


@compiled
def _hand_back(engine: State, task: Task) -> None:
    task.unfinished -= 1
    advance(engine, task)
    end_settled(engine)
    wake_workers(engine)
    unlock(engine)


def run_on_host(engine_at: int, task_at: int, priority: int) -> int:
    """Take back a dispatched task whose data is now on the host."""
    engine, task = State(engine_at), Task(task_at)
    lock(engine)
    task.priority = priority
    void_leases(engine, task)
    _hand_back(engine, task)
    return 0


def settle(
    engine_at: int, task_at: int, worker_at: int, start: int, end: int, failed: int, cause: int
) -> int:
    """Take back a dispatched task that ran on the device of `worker_at`, or cannot run at all."""
    engine, task, worker = State(engine_at), Task(task_at), Worker(worker_at)
    lock(engine)
    task.settled, task.failed = 1, failed
    if failed or not task.started:
        void_leases(engine, task)
    if not task.cause:
        task.cause = cause
    task.row.start, task.row.end, task.row.worker = start, end, -1
    if worker:
        task.row.worker = worker.index
        worker.tasks += calls_run(task)
        worker.busy += end - start
    _hand_back(engine, task)
    return 0

"""The loop that launches, times and ends a device's express tasks, and its other entry points."""

from workbench.engine.containers import new_vector, pop_ready
from workbench.engine.express_records import (
    DEPTH,
    EXPRESS_BYTES,
    FLIGHT_BYTES,
    Express,
    Flight,
    Lease,
)
from workbench.engine.launching import enqueue, has_ended, point_at_arguments
from workbench.engine.leases import board, has_room, lease_of, may_follow, may_launch
from workbench.engine.lifecycle import (
    advance,
    end_later,
    end_settled,
    may_start,
    post_quietly,
    share_cores,
    wake_dispatcher,
    wake_workers,
)
from workbench.engine.poison import calls_run, find_cause
from workbench.engine.records import CONDITION_BYTES, RAN, RUNNING, Condition, Region, State, Task
from workbench.engine.sync import FOREVER, lock, new_bell, notify_all, unlock, wait
from workbench.engine.unsafe import calloc, compiled, load, read_clock

# How long the loop stays awake for a short kernel, or for the next task. Beside a device that runs
# on the host's cores it sleeps at once.
_WATCH_NS = 100_000
# A sleep between polls grows with the time waited so far, and with the work that is enqueued.
_SHORTEST_PAUSE_US, _LONGEST_PAUSE_US = 20, 2000
_SHARE_OF_WAIT, _SHARE_OF_BACKLOG = 16, 8
# The dispatcher needs the GIL, so it hears of tasks in batches, unless one took far too long.
_BATCH, _BATCH_NS, _SURPRISE_NS = 256, 10_000_000, 2_000_000


@compiled
def _flight(express: Express, number: int) -> Flight:
    return Flight(express.address + EXPRESS_BYTES + number % DEPTH * FLIGHT_BYTES)


@compiled
def _withdraw(engine: State, task: Task) -> None:
    task.offered = 0
    engine.active -= 1
    advance(engine, task)


@compiled
def _lend_cores(engine: State, cores: int) -> None:
    if cores:
        engine.lent_cores += cores
        share_cores(engine)


@compiled
def _take(engine: State, express: Express) -> Flight:
    """Return the flight of the next task to launch, if there is one and room for it."""
    while express.ready.size and has_room(express):
        task = Task(load(express.ready.data, 0))
        if not may_launch(engine, task):
            _withdraw(engine, pop_ready(express.ready))
            continue
        if not may_start(engine, task):
            break
        if express.taken == express.landed:
            _lend_cores(engine, express.cores)
        flight = _flight(express, express.taken)
        flight.task, flight.expected = pop_ready(express.ready), task.request.template.pace.expected
        flight.error = flight.reported = 0
        task.started = 1
        express.taken += 1
        express.backlog += flight.expected
        point_at_arguments(task.request)
        return flight
    return Flight(0)


@compiled
def _let_successors_follow(engine: State, task: Task) -> None:
    task.launched = 1
    for index in range(task.successors.size):
        edge = load(task.successors.data, index)
        if not edge & 1 and may_follow(Task(edge), task):
            Task(edge).behind += 1
            advance(engine, Task(edge))


@compiled
def _exchange(engine: State, express: Express, new: Flight) -> None:
    """Launch `new`, if there is one, and see what has ended, with the lock let go meanwhile."""
    earlier = express.taken - (new.address != 0)
    unlock(engine)
    if new:
        enqueue(express, new, engine.clock)
    while express.ended < earlier and has_ended(express, _flight(express, express.ended)):
        express.ended += 1
    lock(engine)
    if new and not new.error:
        _let_successors_follow(engine, new.task)


@compiled
def _tell(engine: State, express: Express) -> None:
    express.untold = 0
    wake_dispatcher(engine)


@compiled
def _report(engine: State, express: Express, task: Task, length: int, now: int) -> None:
    post_quietly(engine, RAN, task.request.token, task.serial, length)
    task.request.token = 0
    if not express.untold:
        express.untold_since = now
    express.untold += 1
    is_surprise = length > task.request.template.pace.expected + _SURPRISE_NS
    is_awaited = express.recalled and express.landed == express.taken
    is_due = express.untold >= _BATCH or now > express.untold_since + _BATCH_NS
    if is_surprise or is_awaited or is_due:
        _tell(engine, express)


@compiled
def _land(engine: State, express: Express, now: int) -> None:
    """End the oldest task."""
    flight, worker = _flight(express, express.landed), express.worker
    task, row, length = flight.task, flight.task.row, 0
    start, end, row.worker = now, now, -1
    if not find_cause(engine, task):
        row.worker = worker.index
        worker.tasks += calls_run(task)
        if not flight.error:
            # The device has a clock of its own. These bounds are certain, whatever that says.
            earliest, length = max(express.last_end, flight.enqueued), flight.length
            end = min(max(flight.enqueued + flight.delay, earliest) + length, now)
            start = max(end - length, earliest)
            express.last_end = end
            worker.busy += end - start
    row.start, row.end = start, end
    task.settled, task.failed, task.unfinished = 1, flight.error != 0, 0
    express.landed += 1
    express.backlog -= flight.expected
    if express.taken == express.landed:
        _lend_cores(engine, -express.cores)
    _report(engine, express, task, length, now)
    end_later(engine, task)
    end_settled(engine)
    wake_workers(engine)


@compiled
def _mark_running(engine: State, express: Express, now: int) -> None:
    if express.landed < express.taken:
        row = _flight(express, express.landed).task.row
        if row.status != RUNNING:
            row.start, row.worker, row.status = now, express.worker.index, RUNNING
            engine.changes += 1


@compiled
def _rest(engine: State, express: Express, waited: int) -> None:
    """Wait for a task, or until the next poll, after `waited` nanoseconds with no news."""
    if express.landed == express.taken:
        watch = 0 if express.cores else _WATCH_NS
        timeout = _BATCH_NS // 1000 if express.untold else FOREVER
        if not wait(engine, express.has_work, express.bell, watch, timeout):
            _tell(engine, express)
    elif express.cores or waited > _WATCH_NS:
        behind_first = express.backlog - _flight(express, express.landed).expected
        wanted = max(waited // _SHARE_OF_WAIT, behind_first // _SHARE_OF_BACKLOG) // 1000
        pause = min(_SHORTEST_PAUSE_US + wanted, _LONGEST_PAUSE_US)
        wait(engine, express.has_work, express.bell, 0, pause)


def drive(engine_at: int, express_at: int) -> int:
    """Return 0 once the engine closes, or a failed flight, which the next call ends."""
    engine, express = State(engine_at), Express(express_at)
    has_polled, moved_at = False, read_clock(engine.clock)
    lock(engine)
    while not engine.closed:
        new = _take(engine, express)
        if not new and (has_polled or express.landed == express.taken):
            _rest(engine, express, read_clock(engine.clock) - moved_at)
            has_polled = False
            continue
        _exchange(engine, express, new)
        has_polled, now = True, read_clock(engine.clock)
        if new or express.ended > express.landed:
            moved_at = now
        while express.landed < express.ended:
            flight = _flight(express, express.landed)
            if flight.error and not flight.reported and not find_cause(engine, flight.task):
                flight.reported = 1
                unlock(engine)
                return flight.address
            _land(engine, express, now)
        _mark_running(engine, express, now)
    unlock(engine)
    return 0


def add_express(engine_at: int, express_at: int) -> int:
    engine, express = State(engine_at), Express(express_at)
    express.ready, express.bell = new_vector(), new_bell()
    express.has_work = Condition(calloc(1, CONDITION_BYTES))
    lock(engine)
    express.next, engine.expresses = engine.expresses, express
    unlock(engine)
    return 0


def grant(engine_at: int, region_at: int, lease_at: int, buffer: int, exclusive: int) -> int:
    engine, region, lease = State(engine_at), Region(region_at), Lease(lease_at)
    lock(engine)
    if not lease_of(region, lease.express):
        lease.next, region.leases = region.leases, lease
    lease.buffer, lease.exclusive, lease.granted = buffer, exclusive, engine.stamps
    unlock(engine)
    return 0


def revoke(engine_at: int, express_at: int) -> int:
    """Void all leases on a device. The dispatcher is woken when no flight uses them any more."""
    engine, express = State(engine_at), Express(express_at)
    lock(engine)
    engine.stamps += 1
    express.revoked, express.recalled = engine.stamps, 1
    notify_all(engine, express.has_work)
    unlock(engine)
    return 0


def send_express(engine_at: int, task_at: int, may_wait: int) -> int:
    """Take back an offered task if it can go express now, and say whether it was taken.

    With `may_wait`, also take one that has predecessors left. It tries again when they have ended.
    """
    engine, task = State(engine_at), Task(task_at)
    lock(engine)
    is_blocked = task.unfinished > 1
    goes = not is_blocked and may_launch(engine, task)
    waits = is_blocked and may_wait != 0
    if goes:
        board(engine, task)
    elif waits:
        task.patient = 1
        _withdraw(engine, task)
    unlock(engine)
    return goes or waits

"""The engine's memory: records of 64-bit words that Python and compiled code both read."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from workbench.engine.express_records import Express, Lease, Template


class Record:
    """A view of the words at an address, one for each annotated field.

    In compiled code a record is that address, 0 is false, and a field annotated with a record
    yields that record. In Python every field is an `int`.
    """

    FIELDS: ClassVar[dict[str, str]]
    WORDS: ClassVar[int]
    __slots__ = ("_words", "address")

    def __init_subclass__(cls) -> None:
        cls.FIELDS = dict(cls.__annotations__)
        cls.WORDS = len(cls.FIELDS)
        for index, name in enumerate(cls.FIELDS):
            setattr(cls, name, _field(index))

    def __init__(self, address: int) -> None:
        self._words: Any = (ctypes.c_int64 * self.WORDS).from_address(address)
        self.address = address

    @classmethod
    def new(cls, *tail: int, **fields: int) -> Self:
        """Return a record, followed by the words of `tail`, that lives as long as this object."""
        record = cls.__new__(cls)
        head = [fields.pop(name, 0) for name in cls.FIELDS]
        assert not fields, fields
        record._words = (ctypes.c_int64 * (cls.WORDS + len(tail)))(*head, *tail)
        record.address = ctypes.addressof(record._words)
        return record

    @classmethod
    def aligned(cls, **fields: int) -> Self:
        """As `new`, on lines of the cache that hold nothing else."""
        memory = (ctypes.c_char * (cls.WORDS * WORD + 2 * _LINE_BYTES))()
        record = cls.__new__(cls)
        skip = -ctypes.addressof(memory) % _LINE_BYTES
        record._words = (ctypes.c_int64 * cls.WORDS).from_buffer(memory, skip)
        record.address = ctypes.addressof(record._words)
        for name, value in fields.items():
            setattr(record, name, value)
        return record

    def clone(self) -> tuple[Self, memoryview]:
        """Return a copy of a record that `new` has made, and its bytes."""
        record = type(self).__new__(type(self))
        record._words = type(self._words).from_buffer_copy(self._words)
        record.address = ctypes.addressof(record._words)
        return record, memoryview(record._words).cast("B")


def _field(index: int) -> property:
    def get(record: Record) -> Any:
        return record._words[index]

    def put(record: Record, value: int) -> None:
        record._words[index] = value

    return property(get, put)


WORD, _LINE_BYTES = 8, 64

# Access modes, as in `modes.Mode`. With ANY_COPY the region is all the private copies of a
# reduction, and the task is given one of them when its turn comes.
READS, WRITES, COMMUTES, ANY_COPY = 1, 2, 4, 8
# Beside a mode: the task merges a reduction, and so may use its result before any other.
MERGING = 16
# Beside every mode of a task that stands for many captured calls. It judges each call and sets the
# poison itself, so on a device it is neither enqueued behind a task, nor is one behind it.
BUNDLED = 32

# Request.kind
KERNEL = 0
HOLD = 1  # Gives the host array to a Python thread until it lets go.
# The dispatcher completes these two. Each brings a whole array home and frees its other copies.
SWEEP = 2
RELEASE = 3  # Nothing can use the array afterwards.
HINT = 4  # Tells the dispatcher, in its turn, where data will be needed or that it will not.
# Stands between a group of readers and one of commuting tasks, so that they need no edge per pair.
# With a commuting mode it ends the groups of readers in its region, and else the commuting ones.
JOIN = 5
GATE = 6  # Stands for the task of a tag until that is submitted.

# Row.status. The first five are `runs.trace.Outcome`.
PENDING, RUNNING, DONE, FAILED, CANCELLED, HELD = range(6)

# Row.cause of a task that was dropped because the runtime closed.
ABANDONED = -1
# Piece.poison of new data that an `acquire` block set out to write, and did not.
HALF_WRITTEN = -2
# Row.cause after `task.cancel()`, and after waiting for a tag whose task waits in turn.
WITHDRAWN, CIRCULAR = -3, -4
# What `issue` returns in place of a cause, for a task that must wait for a pause to end.
NOT_YET = -5

# Piece.place, unless it is the `Region.copy` of a packed tile.
HOME, AWAY = 0, -1

# What `submit` returns in place of a row's index, less REFUSALS times the access at fault.
PAGE_FULL, NEEDS_DISPATCHER, GIVEN_BACK, UNWRITTEN, OVERLAP, CLOSED = range(-1, -7, -1)
JOIN_READERS, JOIN_COMMUTERS, NEEDS_MERGE, MIXED_MODES = range(-7, -11, -1)
REFUSALS = 16

# What `work` returns.
STOPPED, STEP_OUT, RAISED, STEPPED, IDLE = range(5)

# The statuses with which a numba function returns normally.
RETURNED, RETURNED_NONE = 0, -2

# Mail for the dispatcher: a kind, a token, a task and a value. RAN tells of an express task that
# has ended, by its serial number and its nanoseconds.
OFFERED, FINISHED, GRANTED, ENDED, RAN = range(5)
MAIL_WORDS = 4

# A note in the log is one word: a value, then its row, then a mode. Mode 0 makes the value a
# predecessor, and any other a region.
PAGE_ROWS = 4096
NOTE_ROW_SHIFT, NOTE_VALUE_SHIFT = 4, 16


class Vector(Record):
    """A growable list of words."""

    data: int
    size: int
    capacity: int


class Bell(Record):
    """What one waiting thread watches, and then sleeps on."""

    state: int
    semaphore: int
    next: Bell


class Condition(Record):
    """The threads that wait for one thing, the latest first."""

    first: Bell


class Piece(Record):
    """The history of one box of an array. The fragments of a piece follow it in `next`."""

    next: Piece
    # A task's record is reused once it ends, so each mention of one also has its serial number.
    writer: Task
    writer_serial: int
    # The last call or hold to change it. Unlike the writer, this may commute, and is no errand.
    last_change: int
    # The tasks since the writer, in no order among themselves. They all read, or all commute.
    readers: Vector
    commuting: int
    any_direct: int
    # The commuting task whose turn it is, and a heap of those that wait for theirs.
    owner: Task
    contenders: Vector
    # If this is a private copy of a reduction, its region. If it is the result of one that has yet
    # to be merged, `reducing` is set.
    private_copy: Region
    reducing: int
    # The serial number of its first writer, or 0. It is 1 if the array came with values.
    written: int
    # The serial number of the failed task that spoiled this data, or 0.
    poison: int
    # If a commuting task did that, its serial number for as long as others of its group may run.
    spoiled_by_peer: int
    # The host copy that will be valid when the tasks submitted so far have run, and whether
    # others may be valid too. These decide, in program order, who may take the direct path.
    place: int
    shared: int
    # How the request being checked has already used this piece.
    visit: int
    visit_box: int
    visit_mode: int
    # The stamps of the last tasks to leave the core that used it, and that wrote it.
    used: int
    changed: int


class Root(Record):
    """A registered array."""

    given_back: int
    first: Piece
    # Tasks that wait for any of its private copies.
    contenders: Vector


class Region(Record):
    """Part of an array. Its shape follows, and then a first and a stop piece for each run."""

    id: int
    root: Root
    data: int
    copy: int
    # The same number for all regions that have the same elements.
    box: int
    ndim: int
    runs: int
    leases: Lease


class Row(Record):
    """A task's line in the log. Times are nanoseconds."""

    serial: int
    status: int
    label: int
    worker: int
    priority: int
    flops: int
    submitted: int
    start: int
    end: int
    cause: int
    task: Task


class Page(Record):
    """The log of up to `PAGE_ROWS` consecutive tasks."""

    rows: int
    size: int
    notes: int
    notes_size: int
    notes_capacity: int
    unfinished: int


class Request(Record):
    """A call. There follow a region and a mode per access, the scalars, and the `after` rows."""

    engine: State
    kind: int
    # The compiled variant, or 0 to step out to Python.
    entry: int
    label: int
    host_only: int
    # What Python knows this task by, or 0 if Python keeps nothing for it.
    token: int
    accesses: int
    scalars: int
    afters: int
    # How to launch it on the express path, or 0.
    template: Template
    priority: int
    flops: int
    worker: Worker
    page: Page


class Batch(Record):
    """Requests that are submitted together, and what came of the last attempt."""

    requests: int
    count: int
    page: Page
    # Where the first that was admitted is on the page, and why the last was not.
    first_row: int
    refusal: int


class Bundle(Record):
    """The scalars of a `BUNDLED` request, and so each of its tasks' own."""

    # The addresses of a request for each step, and the index of the one whose turn it is. A step
    # with no accesses is a copy, and on the host its scalars are `Rectangle`s.
    steps: int
    count: int
    at: int
    # How many steps are calls, less those that have been cancelled.
    calls: int
    # Whether each call must be judged, whether any has failed, and why the first did not succeed.
    careful: int
    failed: int
    cause: int


class Rectangle(Record):
    """Rows of bytes to copy."""

    source: int
    target: int
    source_pitch: int
    target_pitch: int
    width: int
    rows: int


class Task(Record):
    """A request on its way."""

    # What every task uses comes first, so that a worker fetches few lines of the cache.
    serial: int
    priority: int
    request: Request
    row: Row
    # Addresses of tasks. Bit 0 marks an `after=` edge.
    successors: Vector
    # Predecessors that have not ended, plus one while the dispatcher has the task.
    unfinished: int
    # Predecessors that have neither ended nor been enqueued on a device.
    unissued: int
    dispatched: int
    commutes: int
    # Nothing is left to run: it ran on a device, or was given up.
    settled: int
    # For a hold or a sweep, `failed` means that `cause` becomes the poison of what it writes.
    failed: int
    cause: int
    started: int
    issued: int
    # Whether it is on a device by the express path, and how many such predecessors it can follow.
    launched: int
    behind: int
    # It is not to be offered before its predecessors have ended.
    patient: int
    # Who is to hear of its end: a thread that waits, and a callback.
    watched: int
    announced: int
    next: Task
    storage: Vector
    newest_successor: int
    offered: int
    has_turn: int
    visit: int
    next_hold: Task


class Worker(Record):
    index: int
    bell: Bell
    # Tasks that only this worker may run.
    ready: Vector
    # Tasks that this worker made ready, which others may steal.
    local: Vector
    # The task with which it stepped out to Python, and that task's details.
    task: Task
    token: int
    serial: int
    label: int
    error_code: int
    error_info: int
    tasks: int
    busy: int


class State(Record):
    """The engine. Everything in it, and all that it points to, is guarded by `lock`.

    The fields are in groups of eight, a line of the cache each, by how often they change.
    """

    # Threads spin on the lock, so its neighbours are those that a direct task never touches.
    lock: int
    mail: Vector
    mail_read: int
    poked: int
    holds: Task
    cancelled: int
    # The active tasks that the dispatcher cannot start until the user does something.
    parked: int
    # The notes of the last request that found its page full.
    notes_needed: int

    # Tasks that have not ended; those of them that wait for no other; those on a CPU now.
    pending: int
    active: int
    running: int
    # Counts every change that a waiting thread or a view could notice.
    changes: int
    waking: int
    spare: Task
    ending: Task
    to_ring: Bell

    serial: int
    visits: int
    ended: int
    drain_level: int
    # When stealing, the worker that is ending a task, and the tasks in all the `local` heaps.
    releaser: Worker
    local_tasks: int
    page: Page
    budget: int

    # The rest hardly ever changes.
    clock: int
    closed: int
    abandoning: int
    any_poison: int
    # While paused, only `steps` more tasks may start. `stepped` is the last of them that did.
    paused: int
    steps: int
    stepped: int
    # Settings: whether any task may take the direct path, whether priorities count, whether a
    # worker keeps the tasks that it makes ready, and the two modes for finding faults.
    direct: int
    by_priority: int
    stealing: int
    dry: int
    stepping: int
    ready: Vector
    workers: Vector
    has_work: Condition
    has_mail: Condition
    # `progress` is for threads that wait for one row, and `drained` for those that wait until
    # no more than `drain_level` tasks are pending.
    progress: Condition
    drained: Condition
    expresses: Express
    # The CPU workers that the dispatcher lets run at once, and the cores that express tasks take.
    allowed: int
    lent_cores: int

    # A direct task touches none of these. Mail that is not `urgent` wakes nobody.
    urgent: int
    stamps: int


REQUEST_BYTES = Request.WORDS * WORD
REGION_BYTES = Region.WORDS * WORD
RECTANGLE_BYTES = Rectangle.WORDS * WORD
ROW_BYTES = Row.WORDS * WORD
TASK_BYTES = Task.WORDS * WORD
VECTOR_BYTES = Vector.WORDS * WORD
BELL_BYTES = Bell.WORDS * WORD
CONDITION_BYTES = Condition.WORDS * WORD
ERROR_INFO_OFFSET = list(Worker.FIELDS).index("error_info") * WORD


def bundle_in(task_address: int) -> Bundle | None:
    """For Python: return the bundle that a task stands for, if it stands for one."""
    request = Request(Task(task_address).request)  # type: ignore[arg-type]
    accesses = request.address + REQUEST_BYTES
    if request.accesses and ctypes.c_int64.from_address(accesses + WORD).value & BUNDLED:
        return Bundle(accesses + 2 * request.accesses * WORD)
    return None


def region_address(task_address: int, access: int) -> int:
    """For Python: return the region of one access of a task."""
    request: Any = Task(task_address).request
    return ctypes.c_int64.from_address(request + REQUEST_BYTES + 2 * access * WORD).value

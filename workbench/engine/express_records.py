"""The records of the express path, on which compiled code launches a device's kernels."""

from __future__ import annotations

from workbench.engine.records import WORD, Bell, Condition, Record, Task, Vector, Worker

DEPTH = 64
"""The most tasks that a device is given at once."""

# Argument.access, unless it is the buffer of that access.
SCALAR, SHARED_MEMORY = -1, -2


class Pace(Record):
    """The nanoseconds that some work takes on a device, or 0 if that is unknown or too long."""

    expected: int


class Template(Record):
    """A kernel and how to launch it. Its `Argument`s follow, and then a word for each."""

    express: Express
    pace: Pace
    arguments: int
    # For a bundle, the CUDA graph that `function` launches. It has an argument for each access,
    # whose `low` is the buffer that the graph was made for.
    graph: int
    # The driver says what these mean. A block of 0 leaves the choice to it.
    function: int
    axes: int
    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    shared: int


class Argument(Record):
    # A scalar's bytes come first, so the record's address points at them.
    low: int
    high: int
    size: int
    access: int


class Lease(Record):
    """A region's buffer on one device, which was valid at the stamp `granted`."""

    # This comes first, so the record's address points at it.
    buffer: int
    express: Express
    granted: int
    # Whether no other copy was valid, so that a task may write it.
    exclusive: int
    next: Lease


class Flight(Record):
    """A task that is with the driver. Times are nanoseconds."""

    task: Task
    expected: int
    enqueued: int
    # The driver's code for what went wrong, or 0, and whether Python has been told.
    error: int
    reported: int
    # Once it has ended: how long after `enqueued` it began, if that is known, and for how long.
    delay: int
    length: int
    # These are for the driver. It has C write to the first.
    answer: int
    first_event: int
    last_event: int


class OpenCLQueue(Record):
    """A command queue, the lock to hold while enqueuing, and the addresses of C functions."""

    queue: int
    lock: int
    set_argument: int
    launch: int
    flush: int
    event_info: int
    profiling_info: int
    release_event: int


class CudaStream(Record):
    """A stream and the addresses of C functions. Two events follow for each of `DEPTH` flights."""

    stream: int
    launch: int
    record: int
    elapsed: int


class Express(Record):
    """One device's end of the path. A ring of `DEPTH` flights follows."""

    next: Express
    worker: Worker
    # The host's cores that the device runs on.
    cores: int
    # It has one of these.
    opencl: OpenCLQueue
    cuda: CudaStream
    ready: Vector
    bell: Bell
    has_work: Condition
    # The tasks that have been taken from `ready`, and that have ended for the driver and for all.
    taken: int
    ended: int
    landed: int
    # The nanoseconds that the others are expected to take.
    backlog: int
    last_end: int
    # The tasks that have ended since the dispatcher was last woken, and when the first of them did.
    untold: int
    untold_since: int
    # Leases from before this stamp are void, and whether the dispatcher waits for their last use.
    revoked: int
    recalled: int


def _offset(record: type[Record], field: str) -> int:
    return list(record.FIELDS).index(field) * WORD


TEMPLATE_BYTES, ARGUMENT_BYTES = Template.WORDS * WORD, Argument.WORDS * WORD
EXPRESS_BYTES, FLIGHT_BYTES = Express.WORDS * WORD, Flight.WORDS * WORD
STREAM_BYTES = CudaStream.WORDS * WORD
GRID_OFFSET, BLOCK_OFFSET = _offset(Template, "grid_x"), _offset(Template, "block_x")
ANSWER_OFFSET, EVENT_OFFSET = _offset(Flight, "answer"), _offset(Flight, "last_event")

"""How the express path launches a kernel and learns of its end: OpenCL's and CUDA's C calls.

One thread makes them for each device, and does not hold the engine's lock meanwhile.
"""

from workbench.engine.express_records import (
    ANSWER_OFFSET,
    BLOCK_OFFSET,
    DEPTH,
    EVENT_OFFSET,
    GRID_OFFSET,
    SCALAR,
    STREAM_BYTES,
    CudaStream,
    Express,
    Flight,
    OpenCLQueue,
    Template,
)
from workbench.engine.leases import argument_of, lease_of
from workbench.engine.records import WORD, Request
from workbench.engine.requests import region_of
from workbench.engine.sync import FOREVER
from workbench.engine.unsafe import (
    call_c,
    compiled,
    load,
    load_float,
    load_int,
    post_semaphore,
    read_clock,
    store,
    wait_semaphore,
)

_CL_STATUS, _CL_QUEUED, _CL_START, _CL_END = 0x11D3, 0x1280, 0x1282, 0x1283
_CL_INT_BYTES = 4
_CUDA_NOT_READY = 600


@compiled
def _pointers(template: Template) -> int:
    return argument_of(template, template.arguments).address


@compiled
def point_at_arguments(request: Request) -> None:
    """Prepare the template for the next `enqueue`. This one needs the engine's lock."""
    template = request.template
    for index in range(template.arguments):
        argument, pointer = argument_of(template, index), 0
        if argument.access >= 0:
            pointer = lease_of(region_of(request, argument.access), template.express).address
        elif argument.access == SCALAR:
            pointer = argument.address
        store(_pointers(template), index, pointer)


@compiled
def _enqueue_opencl(cl: OpenCLQueue, flight: Flight, template: Template, clock: int) -> int:
    error, kernel = 0, template.function
    wait_semaphore(cl.lock, FOREVER, 0)
    for index in range(template.arguments):
        size, pointer = argument_of(template, index).size, load(_pointers(template), index)
        error = error or call_c(cl.set_argument, kernel, index, size, pointer)
    grid, event = template.address + GRID_OFFSET, flight.address + EVENT_OFFSET
    block = template.address + BLOCK_OFFSET if template.block_x else 0
    flight.enqueued = read_clock(clock)
    error = error or call_c(cl.launch, cl.queue, kernel, template.axes, 0, grid, block, 0, 0, event)
    call_c(cl.flush, cl.queue)
    post_semaphore(cl.lock)
    return error


@compiled
def _moment(cl: OpenCLQueue, flight: Flight, which: int) -> int:
    call_c(cl.profiling_info, flight.last_event, which, WORD, flight.address + ANSWER_OFFSET, 0)
    return flight.answer


@compiled
def _poll_opencl(cl: OpenCLQueue, flight: Flight) -> bool:
    answer = flight.address + ANSWER_OFFSET
    status = call_c(cl.event_info, flight.last_event, _CL_STATUS, _CL_INT_BYTES, answer, 0)
    status = status or load_int(answer)
    if status > 0:
        return False
    flight.error = status
    if not status:
        start = _moment(cl, flight, _CL_START)
        flight.delay = max(start - _moment(cl, flight, _CL_QUEUED), 0)
        flight.length = max(_moment(cl, flight, _CL_END) - start, 0)
    call_c(cl.release_event, flight.last_event)
    return True


@compiled
def _enqueue_cuda(cuda: CudaStream, flight: Flight, t: Template, number: int) -> int:
    events = cuda.address + STREAM_BYTES + 2 * (number % DEPTH) * WORD
    flight.first_event, flight.last_event = load(events, 0), load(events, 1)
    error = call_c(cuda.record, flight.first_event, cuda.stream)
    if t.graph:
        error = error or call_c(t.function, t.graph, cuda.stream)
    else:
        error = error or call_c(
            cuda.launch, t.function, t.grid_x, t.grid_y, t.grid_z, t.block_x, t.block_y, t.block_z,
            t.shared, cuda.stream, _pointers(t), 0,
        )  # fmt: skip
    return error or call_c(cuda.record, flight.last_event, cuda.stream)


@compiled
def _poll_cuda(cuda: CudaStream, flight: Flight) -> bool:
    # The time between two events is known once both have happened, so it serves as the query.
    answer = flight.address + ANSWER_OFFSET
    status = call_c(cuda.elapsed, answer, flight.first_event, flight.last_event)
    if status == _CUDA_NOT_READY:
        return False
    flight.error, flight.length = status, 0 if status else load_float(answer, 1_000_000)
    return True


@compiled
def enqueue(express: Express, flight: Flight, clock: int) -> None:
    """Launch the task of the newest flight, or set its `error`."""
    template = flight.task.request.template
    if express.opencl:
        flight.error = _enqueue_opencl(express.opencl, flight, template, clock)
    else:
        flight.enqueued = read_clock(clock)
        flight.error = _enqueue_cuda(express.cuda, flight, template, express.taken)


@compiled
def has_ended(express: Express, flight: Flight) -> bool:
    """If it has, its `error` or its times are set. Do not ask again then."""
    if flight.error:
        return True
    if express.opencl:
        return _poll_opencl(express.opencl, flight)
    return _poll_cuda(express.cuda, flight)

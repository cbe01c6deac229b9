"""Which tasks may take the express path. Callers hold the lock.

A lease is the dispatcher's word that a region's copy on a device is valid, or for writing that it
is the only valid one. A task that passes through the core may change that, so it stamps its pieces
as it leaves the core, which voids the leases granted before. That is early enough: where two tasks
on different paths conflict, the later one waits for the end of the other.
"""

from workbench.engine.containers import push_ready
from workbench.engine.express_records import (
    ARGUMENT_BYTES,
    DEPTH,
    TEMPLATE_BYTES,
    Argument,
    Express,
    Lease,
    Template,
)
from workbench.engine.poison import is_spoiled, obstacle
from workbench.engine.records import WRITES, Region, Request, State, Task
from workbench.engine.requests import first_piece, mode_of, next_piece, region_of
from workbench.engine.sync import notify_all
from workbench.engine.unsafe import compiled

# Enqueued tasks can be neither cancelled nor overtaken, so a device gets no more work than this.
_DEPTH_NS = 4_000_000


@compiled
def void_leases(engine: State, task: Task) -> None:
    engine.stamps += 1
    request = task.request
    for access in range(request.accesses):
        region, writes = region_of(request, access), mode_of(request, access) & WRITES
        piece, run = first_piece(region)
        while piece:
            piece.used = engine.stamps
            if writes:
                piece.changed = engine.stamps
            piece, run = next_piece(region, piece, run)


@compiled
def lease_of(region: Region, express: Express) -> Lease:
    lease = region.leases
    while lease and lease.express.address != express.address:
        lease = lease.next
    return lease


@compiled
def _is_leased(express: Express, region: Region, writes: int) -> bool:
    lease = lease_of(region, express)
    if not lease or lease.granted < express.revoked or (writes and not lease.exclusive):
        return False
    piece, run = first_piece(region)
    while piece:
        if lease.granted < (piece.used if writes else piece.changed):
            return False
        piece, run = next_piece(region, piece, run)
    return True


@compiled
def argument_of(template: Template, index: int) -> Argument:
    return Argument(template.address + TEMPLATE_BYTES + index * ARGUMENT_BYTES)


@compiled
def _suits_its_graph(engine: State, request: Request) -> bool:
    """A graph has its buffers built in, and cannot leave out the calls that poison cancels."""
    for access in range(request.accesses):
        lease = lease_of(region_of(request, access), request.template.express)
        if lease.buffer != argument_of(request.template, access).low:
            return False
    return not (engine.any_poison and is_spoiled(request))


@compiled
def may_launch(engine: State, task: Task) -> bool:
    """Say whether `task` is short, has all its leases, and is not to be cancelled."""
    request = task.request
    if not request.template or not request.template.pace.expected or not engine.direct:
        return False
    for access in range(request.accesses):
        writes = mode_of(request, access) & WRITES
        if not _is_leased(request.template.express, region_of(request, access), writes):
            return False
    if request.template.graph and not _suits_its_graph(engine, request):
        return False
    return not obstacle(engine, task)


@compiled
def may_follow(task: Task, earlier: Task) -> bool:
    """Say whether a device's own order would keep `task` behind `earlier`."""
    if not earlier.launched or not task.request.template:
        return False
    return task.request.template.express.address == earlier.request.template.express.address


@compiled
def has_room(express: Express) -> bool:
    flights = express.taken - express.landed
    return flights < 2 or (flights < DEPTH and express.backlog < _DEPTH_NS)


@compiled
def board(engine: State, task: Task) -> None:
    express = task.request.template.express
    push_ready(express.ready, task)
    if has_room(express):
        notify_all(engine, express.has_work)


@compiled
def wake_expresses(engine: State) -> None:
    express = engine.expresses
    while express:
        notify_all(engine, express.has_work)
        express = express.next

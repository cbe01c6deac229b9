"""From a task that has its copies to the operations that must come before it."""

from __future__ import annotations

from workbench.engine.constants import GATHERED, HOST, READS, WRITES, Action, Kind, Lane
from workbench.engine.memory.binding import touch
from workbench.engine.memory.coherence import give_up_forms, make_valid
from workbench.engine.memory.copies import lies_at_home
from workbench.engine.memory.holders import (
    filler_of,
    find,
    forget,
    known_copy,
    note_write,
    plan_write,
)
from workbench.engine.memory.lineage import is_logging, log_inputs, log_kernel, spare_home
from workbench.engine.memory.operations import add_user, is_pending, new_operation, wait_for
from workbench.engine.records import Engine, Node, Operation, Task
from workbench.engine.walks import mode_of, pieces, region_of, takes_strides


def is_at_rest(task: Task, host: Node) -> bool:
    """Say whether all its data is at home alone, where it can be used as it lies."""
    request = task.request
    way = request.plan.ways[HOST]
    if way.forms:
        return False
    for access in range(request.accesses):
        region = region_of(request, access)
        if not lies_at_home(region, host, takes_strides(request, way, access)):
            return False
        is_gathered = mode_of(request, access) & GATHERED
        if is_gathered and known_copy(region) == region.root.home:
            continue
        for piece in pieces(region.runs):
            if piece.holders.size or piece.users.size:
                return False
            if piece.borrowed_at and mode_of(request, access) & WRITES:
                return False
        if is_gathered:
            region.valid_in, region.valid_at = region.root.home, region.root.changes
    return True


def _launch_of(engine: Engine, task: Task, node: Node) -> Operation:
    """Only a kernel on a device has one from the start. The others need one only to wait."""
    if not task.launch:
        task.launch = new_operation(engine, Action.LAUNCH, node, Lane.KERNELS)
        task.launch.task = task
    return task.launch


def _reads(engine: Engine, task: Task, access: int) -> bool:
    request = task.request
    # A hold may be given up before it has written, and with `dry` nothing is.
    is_kept = engine.dry and request.kind == Kind.KERNEL and region_of(request, access).root.is_lent
    return mode_of(request, access) & READS != 0 or request.kind == Kind.HOLD or is_kept


def _plan_read(engine: Engine, task: Task, node: Node, access: int, is_user: bool) -> None:
    region, copy = region_of(task.request, access), task.uses[access].copy
    gathered, is_there = mode_of(task.request, access) & GATHERED != 0, True
    if gathered and known_copy(region) == copy:
        return
    if is_logging(engine, node):
        log_inputs(engine, region, node)
    make_valid(engine, region, copy)
    for piece in pieces(region.runs):
        filler = filler_of(find(piece, copy))
        if filler:
            wait_for(_launch_of(engine, task, node), filler, True)
            is_there = False
        if is_user and piece.nbytes and not gathered:
            add_user(piece, task.launch)
    if copy.is_stray:
        forget(copy)
    elif gathered and is_there:
        region.valid_in, region.valid_at = copy, region.root.changes


def _wait_for_users(engine: Engine, task: Task, node: Node, access: int) -> None:
    region = region_of(task.request, access)
    is_at_home = task.uses[access].copy.is_home
    if region.root.logged_at:
        spare_home(engine, task, access)
    for piece in pieces(region.runs):
        if is_at_home and is_pending(piece.keeper):
            wait_for(_launch_of(engine, task, node), piece.keeper.operation, False)
        if engine.has_forms:
            give_up_forms(engine, region, piece)
        for user in piece.users:
            if is_pending(user) and user.serial != piece.keeper.serial:
                wait_for(_launch_of(engine, task, node), user.operation, False)


def plan_writes(engine: Engine, task: Task) -> None:
    request, launch = task.request, task.launch
    # The host's tasks are not followed before they end, and so need not be known to the pieces.
    writer = launch if launch and launch.queue else Operation(0)
    for access in range(request.accesses):
        region, copy = region_of(request, access), task.uses[access].copy
        if mode_of(request, access) & WRITES and region.nbytes:
            region.root.changes += 1
            for piece in pieces(region.runs):
                if piece.nbytes:
                    plan_write(piece, copy, writer)
                    piece.users.size = 0
                    if writer:
                        add_user(piece, writer)
                        piece.is_logged = writer.entry != 0
                        piece.kept_at = writer.entry * writer.backs_up


def note_writes(engine: Engine, task: Task) -> None:
    request = task.request
    for access in range(request.accesses):
        region, copy = region_of(request, access), task.uses[access].copy
        if mode_of(request, access) & WRITES:
            for piece in pieces(region.runs):
                if piece.nbytes:
                    note_write(piece, copy, task.serial)


def plan_data(engine: Engine, task: Task, node: Node) -> None:
    request, is_user = task.request, bool(task.launch)
    for access in range(request.accesses):
        touch(engine, task, access)
        if _reads(engine, task, access):
            _plan_read(engine, task, node, access, is_user)
    # Writes come last, since the same data may be given twice with different modes.
    writes = False
    for access in range(request.accesses):
        if mode_of(request, access) & WRITES:
            writes = True
            _wait_for_users(engine, task, node, access)
    if writes and request.kind == Kind.KERNEL and is_logging(engine, node):
        log_kernel(engine, task)
    plan_writes(engine, task)

"""Taking frames of an array. `tasks/frames.py` explains them."""

from __future__ import annotations

from workbench.engine.constants import HOST, NO_LIMIT, Contents
from workbench.engine.language.entries import blocking
from workbench.engine.language.primitives import load
from workbench.engine.memory.coherence import fetch
from workbench.engine.memory.holders import is_valid
from workbench.engine.memory.pins import pin, unpin
from workbench.engine.records import Copy, Engine, Frame, Page, Piece, Row, Task
from workbench.engine.settling import transition
from workbench.engine.sync import free_waiter, lock, new_waiter, unlock, wait
from workbench.engine.tasks.frames import changes_data, let_through, place_frame
from workbench.engine.tasks.states import wake_frames
from workbench.engine.walks import pieces, region_of

_ROW_BYTES = Row.BYTES


@transition
def attach_frame(engine: Engine, frame: Frame) -> None:
    frame.root.frame, frame.position = frame, NO_LIMIT
    engine.frames += 1


@transition
def detach_frame(engine: Engine, frame: Frame) -> None:
    frame.root.frame = Frame(0)
    engine.frames -= 1
    _finish_reading(engine, frame)
    frame.held.release()
    frame.found.release()
    frame.pinned.release()


@transition
def begin_frame(engine: Engine, frame: Frame, earliest: int) -> int:
    """Return its position. If it has one, that can only move on, and before any piece is read."""
    place_frame(engine, frame, max(earliest, 0 if frame.position == NO_LIMIT else frame.position))
    _finish_reading(engine, frame)
    return frame.position


@transition
def end_frame(engine: Engine, frame: Frame) -> None:
    frame.position, frame.is_overwritten = NO_LIMIT, False
    _finish_reading(engine, frame)


def _mark_writes(engine: Engine, frame: Frame, task: Task) -> bool:
    writes = False
    for access in range(task.request.accesses):
        region = region_of(task.request, access)
        if region.root == frame.root and changes_data(task.request, access):
            writes = True
            for piece in pieces(region.runs):
                piece.visit = engine.visits
    return writes


def _mark_unfinished(engine: Engine, frame: Frame, pages: int, count: int) -> None:
    """Visit the pieces whose writers up to the frame have yet to end, and ask to hear of that."""
    last, last_issued = Task(0), Task(0)
    engine.visits += 1
    for index in range(count):
        page = Page(load(pages, index))
        for at in range(page.size):
            task = Row(page.rows + at * _ROW_BYTES).task
            if task and task.position > frame.position:
                break
            if task and _mark_writes(engine, frame, task):
                last, last_issued = task, task if task.issued else last_issued
    if last:
        last.is_in_frame = True
    if last_issued and frame.held.size:  # Those that are held may be waiting for the device.
        last_issued.is_in_frame = True


def _readable_copy(engine: Engine, frame: Frame, piece: Piece) -> Copy:
    """Return a valid copy in the usual layout. If there is none, see that one comes."""
    if piece.repair:
        return Copy(0)
    best, other = Copy(0) if piece.holders.size else frame.root.home, Copy(0)
    for holder in piece.holders:
        copy = holder.copy
        if not holder.is_actual or copy.is_stray:
            continue
        if copy.form:
            other = copy
        elif not best or not best.node.workers or copy.node.index == HOST:
            best = copy
    if not best and other and not (other.pins or other.stuck) and is_valid(piece, other):
        fetch(engine, other.region, other.twin, other)
    return best


def _hand_out(engine: Engine, frame: Frame, piece: Piece, since: int) -> bool:
    copy = Copy(0)
    if piece.begun <= since and not piece.poison:
        return True
    if not piece.poison and piece.contents != Contents.DROPPED:
        copy = _readable_copy(engine, frame, piece)
        if not copy:
            frame.may_be_stuck = True
            return False
        pin(copy)
        frame.pinned.append(copy)
    frame.found.append(copy.address)
    frame.found.append(piece.poison)
    frame.found.append(piece.contents)
    for index in range(2 * frame.root.ndim):
        frame.found.append(load(piece.box, index))
    return True


@transition
def find_pieces(engine: Engine, frame: Frame, since: int, pages: int, count: int) -> int:
    """Put the pieces that can now be read in `found`, and return how many cannot yet.

    Each has its copy, poison, contents and box. Those that are as at the position `since` are left
    out. `pages` has the addresses of those with unfinished tasks.
    """
    left, is_any_seen = 0, False
    if not engine.closed:
        _mark_unfinished(engine, frame, pages, count)
        busy = engine.visits
        for piece in pieces(frame.root.whole.runs):
            if piece.seen == frame.number:
                continue
            if not piece.nbytes or (piece.visit != busy and _hand_out(engine, frame, piece, since)):
                piece.seen, is_any_seen = frame.number, True
            else:
                left += 1
    frame.is_reading = is_any_seen
    return left


def _finish_reading(engine: Engine, frame: Frame) -> None:
    frame.is_reading, frame.found.size = False, 0
    while frame.pinned.size and not engine.closed:
        unpin(engine, frame.pinned.pop())
    if not engine.closed:
        let_through(engine, frame)


@transition
def finish_reading(engine: Engine, frame: Frame) -> None:
    _finish_reading(engine, frame)


@transition
def poke_frames(engine: Engine) -> None:
    wake_frames(engine)


@blocking
def wait_for_frames(engine: Engine, events: int, timeout_us: int) -> None:
    """Return when `engine.frame_events` is no longer `events`."""
    waiter = new_waiter()
    lock(engine)
    if engine.frame_events == events and not engine.closed:
        wait(engine, engine.frame_changed, waiter, 0, timeout_us)
    unlock(engine)
    free_waiter(waiter)

"""Frames: an array as it was at one position of the program, for a live picture.

A task that read it would come after all that is submitted, which may be minutes of work. So a frame
is no task. Its position is just after the latest writer that has been let go on. Python reads each
piece where it lies, once the writers up to there have ended. A later writer is held back only until
its own pieces have been read, so there is no barrier.
"""

from __future__ import annotations

from workbench.engine.constants import (
    COMMUTES,
    MERGING,
    NO_LIMIT,
    READS,
    RESTORES,
    WRITES,
    Contents,
    Kind,
)
from workbench.engine.records import Engine, Frame, Request, Task
from workbench.engine.tasks.states import advance_later, wake_frames
from workbench.engine.walks import mode_of, pieces, region_of


def changes_data(request: Request, access: int) -> bool:
    return mode_of(request, access) & (WRITES | RESTORES) == WRITES and request.kind < Kind.JOIN


def note_begun(task: Task) -> None:
    request = task.request
    for access in range(request.accesses):
        if changes_data(request, access):
            for piece in pieces(region_of(request, access).runs):
                piece.begun = max(piece.begun, task.position)
                if request.kind <= Kind.HOLD:
                    piece.contents = Contents.WRITTEN
                elif request.kind == Kind.PREFETCH:
                    piece.contents = Contents.DROPPED


def place_frame(engine: Engine, frame: Frame, earliest: int) -> None:
    """Give it the first position, from `earliest` on, that no writer has gone beyond."""
    wake_frames(engine)
    frame.number, frame.position = engine.frame_events, earliest
    frame.awaits_overwrite = False
    for piece in pieces(frame.root.whole.runs):
        frame.position = max(frame.position, piece.begun)


def _must_wait(engine: Engine, frame: Frame, task: Task, access: int) -> bool:
    request = task.request
    if request.kind == Kind.RELEASE:
        frame.is_last = True
        return True
    if frame.awaits_overwrite and not mode_of(request, access) & (READS | MERGING):
        frame.is_overwritten = True
        place_frame(engine, frame, 0)
    if frame.position == NO_LIMIT or task.position <= frame.position:
        return False
    for piece in pieces(region_of(request, access).runs):
        if frame.is_reading or piece.seen != frame.number:
            return True
    return False


def hold_back(engine: Engine, task: Task) -> bool:
    """Keep a task that could go on from spoiling a frame, and say whether it would have."""
    request = task.request
    for access in range(request.accesses):
        frame = region_of(request, access).root.frame
        if frame and changes_data(request, access) and _must_wait(engine, frame, task, access):
            if not frame.held.size:  # It counts as a task, so that no wait sees a standstill.
                engine.active += 1
                engine.frames_holding += 1
            frame.held.append(task)
            frame.may_be_stuck |= mode_of(request, access) & COMMUTES != 0
            task.unfinished += 1
            task.unissued += 1
            wake_frames(engine)
            return True
    return False


def let_through(engine: Engine, frame: Frame) -> None:
    """Have the tasks that it holds try again."""
    if frame.held.size:
        engine.active -= 1
        engine.frames_holding -= 1
        wake_frames(engine)
    frame.may_be_stuck = False
    while frame.held.size:
        task = frame.held.pop()
        task.unfinished -= 1
        task.unissued -= 1
        advance_later(engine, task)

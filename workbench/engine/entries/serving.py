"""How Python gets its mail and its operations, and hands tasks back."""

from __future__ import annotations

from workbench.engine.constants import CHOSEN, FOREVER, TRIAL, Action
from workbench.engine.heaps import push
from workbench.engine.language.containers import Vector
from workbench.engine.language.entries import blocking
from workbench.engine.language.primitives import WORD, copy_bytes
from workbench.engine.memory.holders import filler_of
from workbench.engine.memory.operations import spread_failure, take
from workbench.engine.records import Copy, Engine, Node, Operation, Piece, Root, Task, Waiter, Way
from workbench.engine.scheduling import landing, policies, recovery
from workbench.engine.scheduling.learning import is_worth_timing
from workbench.engine.scheduling.placement import accept, leave_to_the_idle, place_on, survey
from workbench.engine.scheduling.starting import is_fit_to_start
from workbench.engine.settling import transition
from workbench.engine.sync import lock, notify_all, unlock, wait
from workbench.engine.tasks.states import finish
from workbench.engine.walks import pieces

# Notes wait this long at most.
_NOTES_US = 10_000


def _hand_over(words: Vector[int], buffer: int, capacity: int) -> int:
    size = words.size
    if size <= capacity:
        copy_bytes(buffer, words.data, size * WORD)
        words.size = 0
    return size


@transition
def collect_mail(engine: Engine, buffer: int, capacity: int) -> int:
    """Return the number of words, and move them to `buffer` if they fit."""
    engine.urgent = False
    return _hand_over(engine.mail, buffer, capacity)


@transition
def collect_notes(engine: Engine, buffer: int, capacity: int) -> int:
    return _hand_over(engine.journal, buffer, capacity)


@blocking
def wait_for_mail(engine: Engine, waiter: Waiter, timeout_us: int) -> None:
    """The waiter lasts, since making one with no GIL can crash Python as `tracemalloc` stops."""
    lock(engine)
    if not engine.urgent and not engine.poked:
        engine.is_dormant = not engine.journal.size
        if not engine.is_dormant and (timeout_us == FOREVER or timeout_us > _NOTES_US):
            timeout_us = _NOTES_US
        if wait(engine, engine.for_python.has_work, waiter, 0, timeout_us) and not engine.urgent:
            # It was the first note. More are likely to follow.
            rest = _NOTES_US if timeout_us == FOREVER else min(timeout_us, _NOTES_US)
            wait(engine, engine.for_python.has_work, waiter, 0, 0 if engine.poked else rest)
    engine.poked = engine.is_dormant = False
    unlock(engine)


@transition
def poke(engine: Engine) -> None:
    """End Python's present or next wait for mail."""
    if not engine.closed:
        engine.poked = True
        notify_all(engine, engine.for_python.has_work)


@transition
def take_operation(engine: Engine) -> Operation:
    return take(engine.for_python) if engine.for_python.first else Operation(0)


@transition
def mark_running(engine: Engine, it: Operation, worker: int) -> None:
    landing.show_running(engine, it, worker)


@transition
def report_failure(engine: Engine, it: Operation, error: int) -> None:
    """Say that an operation could not be enqueued, before it is completed in its turn."""
    it.error = error
    if not it.node.is_sinking:
        spread_failure(it)


@transition
def complete(engine: Engine, it: Operation, start: int, end: int, worker: int) -> None:
    it.start, it.end, it.worker = start, end, worker
    it.is_measured = end > start and (it.action != Action.LAUNCH or is_worth_timing(it.task))
    landing.complete(engine, it)


@transition
def end_failed(engine: Engine, task: Task) -> None:
    """Go on with a task whose error Python has recorded."""
    task.failed, task.error = True, 0
    finish(engine, task)


@transition
def compare(engine: Engine, task: Task, rank: int, calibrates: bool, buffer: int) -> int:
    """For the user's policy, put a task's options in `buffer`, and return how many.

    Return 0 if it needs no decision after all.
    """
    task.rank = rank
    if not is_fit_to_start(engine, task) or not survey(engine, task):
        return 0
    prospects = engine.prospects
    if calibrates:
        chosen = policies.trial(engine, task, policies.best_in_the_long_run(engine, task))
        if chosen:
            accept(engine, task, chosen, TRIAL)
            return 0
    copy_bytes(buffer, prospects.data, prospects.size * prospects.ITEM_BYTES)
    return prospects.size


@transition
def decide(engine: Engine, task: Task, node: Node) -> None:
    """With no node, it goes to the first that is idle."""
    if node:
        place_on(engine, task, node, CHOSEN)
    elif is_fit_to_start(engine, task) and survey(engine, task):
        leave_to_the_idle(engine, task)


@transition
def leave_to_the_rule(engine: Engine, task: Task, rank: int) -> None:
    task.rank = rank
    push(engine.offered, task)


@transition
def reconsider(engine: Engine) -> None:
    """The policy has changed."""
    if not engine.closed:
        recovery.reconsider(engine, False)


@transition
def publish(engine: Engine, way: Way, expected: float, is_known: bool, is_wanted: bool) -> None:
    """Say what to expect of a way, and whether it needs more runs or would gain from one."""
    if is_known or not way.runs:
        way.expected = expected
    if is_known:
        way.needed = 0
    way.is_wanted = is_wanted
    engine.rethinks = True


def _describe(words: Vector[int], piece: Piece, copy: Copy, is_valid: bool) -> None:
    region = 0 if copy.is_home else copy.region.id
    for word in (piece.address, copy.node.index, region, int(is_valid)):
        words.append(word)


@transition
def survey_copies(engine: Engine, root: Root, buffer: int, capacity: int) -> int:
    """For the pieces that have left home, list each copy that is valid or being filled.

    Each has four words: the piece, the node, the copy's region or 0, and whether it is valid.
    """
    for piece in pieces(root.whole.runs):
        for holder in piece.holders:
            if holder.is_actual or (holder.is_planned and not filler_of(holder)):
                _describe(engine.survey, piece, holder.copy, holder.is_actual)
    it = engine.operations.first
    while it:
        if it.source and it.source.root == root and not it.target.is_stray:
            for piece in pieces(it.runs):
                _describe(engine.survey, piece, it.target, False)
        it = it.next
    size = _hand_over(engine.survey, buffer, capacity)
    engine.survey.release()
    return size

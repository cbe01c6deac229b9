"""Doing all that follows from a change. Whoever makes the change does, so no thread has to."""

from __future__ import annotations

from workbench.engine.heaps import push, take
from workbench.engine.language.entries import Entry
from workbench.engine.memory.eviction import evacuate, let_go
from workbench.engine.memory.files import read_ahead
from workbench.engine.records import Engine, Node
from workbench.engine.scheduling.landing import land
from workbench.engine.scheduling.placement import feed, place
from workbench.engine.scheduling.starting import start_next
from workbench.engine.sync import lock, tick, unlock
from workbench.engine.tasks.lifecycle import advance, end
from workbench.engine.tasks.states import pump_the_starved, wake_workers


def _pump(engine: Engine, node: Node) -> None:
    """Start all that a node has the time and the memory for."""
    let_go(engine, node)
    while start_next(engine, node) or feed(engine, node):
        pass
    if node.is_retiring and not node.waiting.size:
        evacuate(engine, node)


def _take_step(engine: Engine) -> bool:
    """Tasks that are ready together are placed last, by rank, each after the one before began."""
    if engine.landing:
        operation = engine.landing
        engine.landing = operation.next_queued
        land(engine, operation)
    elif engine.ending:
        task = engine.ending
        engine.ending = task.next
        end(engine, task)
    elif engine.advancing.size:
        mention = engine.advancing[engine.advancing.size - 1]
        task, serial = mention.task, mention.serial
        engine.advancing.size -= 1
        if task.serial == serial:
            advance(engine, task)
    elif engine.dirty:
        node = engine.dirty
        engine.dirty, node.is_dirty = node.next_dirty, False
        _pump(engine, node)
    elif engine.rethinks and engine.undecided.size:
        task = take(engine.undecided, 0)
        if not place(engine, task):
            push(engine.undecided, task)
            engine.rethinks = False
    elif engine.offered.size:
        task = take(engine.offered, 0)
        if not place(engine, task):
            push(engine.undecided, task)
        if not engine.offered.size:
            pump_the_starved(engine)
    else:
        return read_ahead(engine)
    return True


def settle(engine: Engine) -> None:
    while _take_step(engine):
        pass
    if engine.rethinks:
        engine.rethinks = False
    wake_workers(engine)


def enter(engine: Engine) -> None:
    lock(engine)
    tick(engine)


def leave(engine: Engine) -> None:
    if not engine.closed:
        settle(engine)
    unlock(engine)


transition = Entry(around=(enter, leave))
"""Marks a function of an engine that Python calls, and that is one atomic step."""

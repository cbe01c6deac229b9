"""Passing on how long tasks took, and using that until Python has said what to expect."""

from __future__ import annotations

from workbench.engine.constants import HOST, Note
from workbench.engine.mail import begin_note
from workbench.engine.records import Engine, Task
from workbench.engine.walks import way_of

# Of a long run of short tasks, a few say enough, and learning costs more than they do.
TINY, _FIRST_RUNS, _FIRST_TRANSFERS, _ONE_IN = 100_000, 16, 32, 64


def is_worth_timing(task: Task) -> bool:
    """Ask this once for each task."""
    way = way_of(task)
    if not way.is_timed:
        return False
    way.untimed += 1
    if way.runs < _FIRST_RUNS or way.untimed * max(way.expected, TINY) >= _ONE_IN * TINY:
        way.untimed = 0
    return not way.untimed


def is_link_due(transfers: int) -> bool:
    """Say whether the short transfer with this number is one to learn from."""
    return transfers <= _FIRST_TRANSFERS or transfers % _ONE_IN == 0


def learn(engine: Engine, task: Task, time: float) -> None:
    way = way_of(task)
    if engine.dry or not way.is_timed:
        return
    if way.runs < way.needed:
        way.expected = min(way.expected, time) if way.runs else time
    way.runs += 1
    way.has_run_natively |= task.node.index == HOST and task.request.entry != 0
    begin_note(engine, Note.DURATION, 3)
    for word in (task.request.plan.id, task.node.index, int(time)):
        engine.journal.append(word)

"""The entry points with which Python waits for tasks."""

from workbench.engine.records import DONE, Bell, Row, State
from workbench.engine.sync import free_bell, lock, new_bell, unlock, wait
from workbench.engine.unsafe import compiled


def wait_for_row(engine_at: int, row_at: int, timeout_us: int) -> int:
    """Return 1 once a task has ended or a hold is granted. Otherwise see `_verdict`."""
    engine, row, bell = State(engine_at), Row(row_at), new_bell()
    lock(engine)
    if row.status < DONE and timeout_us and not engine.closed:
        row.task.watched = 1
        wait(engine, engine.progress, bell, 0, timeout_us)
    return _verdict(engine, bell, row.status >= DONE)


def wait_for_level(engine_at: int, level: int, timeout_us: int) -> int:
    """Return 1 once no more than `level` tasks are pending. Otherwise see `_verdict`."""
    engine, bell = State(engine_at), new_bell()
    lock(engine)
    if engine.pending > level and timeout_us and not engine.closed:
        engine.drain_level = max(engine.drain_level, level)
        wait(engine, engine.drained, bell, 0, timeout_us)
    return _verdict(engine, bell, engine.pending <= level)


@compiled
def _verdict(engine: State, bell: Bell, reached: bool) -> int:
    # 0 while something is moving. When nothing is, a negative number that names this standstill.
    result = 1 if reached else 0 if engine.active > engine.parked else -1 - engine.changes
    unlock(engine)
    free_bell(bell)
    return result

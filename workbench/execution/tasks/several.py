"""Waiting for several tasks."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from workbench.basics.units import plural
from workbench.engine.constants import DONE, WITHDRAWN
from workbench.execution.tasks.ends import Awaited
from workbench.execution.tasks.task import Owner, Task
from workbench.execution.tasks.waiting import TimeLimit
from workbench.execution.threads import refuse_in_kernel

# A look costs more than a short task, and takes the GIL from the workers.
_GATHERING_SECONDS = 1e-3


def as_completed(tasks: Iterable[Task], timeout: float | None = None) -> Iterator[Task]:
    """Yield each task once it has ended, in whatever way, and in the order in which they do.

    Raise `TimeoutError` if one is still to come `timeout` seconds after this call.
    """
    limit, awaited = TimeLimit(timeout), Awaited[Task]()
    for task in _distinct("wb.as_completed", tasks):
        awaited.add(task._page, task._index, task)
    return _in_order(awaited, limit)


def _in_order(awaited: Awaited[Task], limit: TimeLimit) -> Iterator[Task]:
    ended, due = deque[Task](), 0.0

    def first_serial() -> int:
        ended.extend(awaited.take_ended())
        return ended[0]._column("serial") if ended else 0

    while awaited:
        executor = awaited.first()._executor
        if not executor.engine.state.stepping:
            time.sleep(max(due - time.monotonic(), 0))
        with limit:
            executor.waiting.for_any(first_serial)
        due = time.monotonic() + _GATHERING_SECONDS
        while ended:  # No task is kept here, so that its value can go with it.
            yield ended.popleft()


def wait_for(tasks: Task | Iterable[Task], timeout: float | None) -> None:
    """Return when all have ended. Raise one `TaskError` unless all succeeded."""
    limit, by_runtime = TimeLimit(timeout), dict[Owner, list[Task]]()
    for task in (given := _distinct("wb.wait", tasks)):
        by_runtime.setdefault(task._executor, []).append(task)
    # The last tasks tend to end last, so going backwards seldom sleeps more than once.
    with limit:
        for task in reversed(given):
            task._wait_for_end()
    for executor, own in by_runtime.items():
        executor.write_back.of_tasks([(t._page, t._index, 1) for t in own]).finish_or_raise()
    for executor, own in by_runtime.items():
        if others := [task for task in own if task._status() != DONE]:
            ends = [(t._column("serial"), t._column("cause") or WITHDRAWN) for t in others]
            what = f"{len(others):,} of {plural(len(own), 'task')} failed or had to be cancelled."
            raise executor.failures.explain_all(ends, what)


def _distinct(function: str, tasks: Any) -> list[Task]:
    refuse_in_kernel("wait for tasks or data")
    is_several = isinstance(tasks, Iterable) and not isinstance(tasks, str)
    given = list(tasks) if is_several else [tasks]
    for each in given:
        if not isinstance(each, Task):
            raise TypeError(
                f"{function} takes the tasks that calls return, not {type(each).__name__}. Wait "
                "for a tag with `wb.wait(tag=)`, for a handle with its `read()`, and for a launch "
                "with its `wait()`."
            )
    return list(dict.fromkeys(given))

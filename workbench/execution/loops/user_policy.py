"""Putting the engine's tasks to a user's policy."""

from collections.abc import Callable, Sequence

import numpy as np

from workbench.engine import records
from workbench.engine.entries import serving
from workbench.execution.engines import Engine, as_rank
from workbench.execution.log.pages import as_option, dtype_of
from workbench.models.policies import Option, Policy, ReadyTask

_PROSPECT = dtype_of(records.Prospect)


def ask(
    engine: Engine,
    policy: Policy,
    tasks: Sequence[records.Task],
    name_of_task: Callable[[records.Task], str],
    names: Sequence[str],
) -> Exception | None:
    """Place tasks that became ready together. If the policy raises, the engine places the rest."""
    shown = {task: ReadyTask(name_of_task(task), task.request.priority) for task in tasks}
    ranks, failure = {task: task.rank for task in tasks}, None
    try:
        if engine.state.asks_python:
            ranks = {task: as_rank(float(policy.rank(shown[task]))) for task in tasks}
        # The last is the first.
        ranks = dict(
            sorted(ranks.items(), key=lambda item: (item[1], item[0].serial), reverse=True)
        )
        while ranks and type(policy).choose is not Policy.choose:
            task = next(reversed(ranks))
            _place(engine, policy, task, shown[task], ranks[task], names)
            del ranks[task]
    except Exception as error:
        failure = error
    for task, rank in reversed(ranks.items()):
        engine.bind(serving.leave_to_the_rule)(task, rank)
    return failure


def _place(
    engine: Engine,
    policy: Policy,
    task: records.Task,
    shown: ReadyTask,
    rank: int,
    names: Sequence[str],
) -> None:
    rows = np.empty(len(engine.nodes), _PROSPECT)
    count = engine.bind(serving.compare)(task, rank, bool(policy.calibrates), rows.ctypes.data)
    options: tuple[Option, ...] = tuple(as_option(row, names) for row in rows[:count].tolist())
    if not options:
        return
    chosen = policy.choose(shown, options)
    if chosen is not None and chosen not in options:
        raise TypeError(f"choose() must return one of its options or None, not {chosen!r}.")
    node = engine.nodes[names.index(chosen.node)] if chosen else records.Node()
    engine.bind(serving.decide)(task, node)

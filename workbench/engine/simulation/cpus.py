"""The CPU workers."""

from __future__ import annotations

from workbench.engine.constants import RUNNING
from workbench.engine.heaps import goes_before
from workbench.engine.loops.host import end_task, next_task
from workbench.engine.records import Task, Worker
from workbench.engine.settling import settle
from workbench.engine.simulation.agenda import kernel_time, later, schedule, step_of
from workbench.engine.simulation.records import Due, Event, Simulation
from workbench.engine.tasks.states import advance_later


def _queue_for(sim: Simulation, worker: Worker) -> Worker:
    """Return the worker, or the one that stands for a team of its that has a more urgent task."""
    best = worker
    for team in sim.teams:
        ready = team.queue.ready
        if ready.size and team.has[worker.index]:
            first = ready[0]
            if not best.ready.size or goes_before(first.rank, first.serial, best.ready[0]):
                best = team.queue
    return best


def _let_follower_fetch(sim: Simulation, task: Task) -> None:
    """The task whose turn comes next may get its data while this one runs."""
    for edge in task.successors:
        if edge.task.serial == step_of(sim, task).follower and not edge.is_explicit:
            edge.is_counted = True
            edge.task.unissued -= 1
            advance_later(sim.engine, edge.task)
            return


def take_tasks(sim: Simulation) -> bool:
    """Say whether any idle worker has found one."""
    engine, idle, count = sim.engine, sim.idle, sim.idle.size
    for index in range(count - 1, -1, -1):
        event, worker = idle[index], idle[index].worker
        task = worker.task = next_task(engine, _queue_for(sim, worker))
        if task:
            for other in range(index + 1, idle.size):
                idle.move(other - 1, other)
            idle.size -= 1
            row, cost = task.row, sim.task_cost if event.time == engine.now else sim.wake_cost
            row.start, row.worker, row.status = engine.now + cost, worker.index, RUNNING
            schedule(sim, event, Due.TASK_END, later(row.start, kernel_time(sim, task)))
            if step_of(sim, task).follower:
                _let_follower_fetch(sim, task)
    return idle.size < count


def finish_task(sim: Simulation, event: Event) -> None:
    engine, notes = sim.engine, sim.engine.journal.size
    end_task(engine, event.worker, engine.now, False)
    engine.journal.size = notes  # Nothing is learned from its time.
    sim.idle.append(event)
    if engine.releaser:
        settle(engine)
        engine.releaser = Worker(0)

"""The CPU workers."""

from __future__ import annotations

from workbench.engine.constants import RUNNING, SHORTEST_SHARED
from workbench.engine.heaps import goes_before
from workbench.engine.loops.host import end_task, next_task
from workbench.engine.loops.sharing import note_help
from workbench.engine.memory.operations import take
from workbench.engine.records import Operation, Task, Worker
from workbench.engine.scheduling.landing import complete
from workbench.engine.settling import settle
from workbench.engine.simulation.agenda import kernel_time, later, schedule, step_of
from workbench.engine.simulation.devices import conversion_time
from workbench.engine.simulation.records import Due, Event, Simulation
from workbench.engine.tasks.states import advance_later
from workbench.engine.walks import way_of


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


def _count_help(sim: Simulation, ended: int) -> None:
    """Bring the helpers' stretches up to now, and note those for a task that has ended."""
    for index in range(sim.idle.size if sim.shared.size else 0):
        worker = sim.idle[index].worker
        worker.help_end = max(sim.engine.now, worker.help_start)
        if worker.helping == ended:
            note_help(sim.engine, worker)


def _help_the_oldest(sim: Simulation) -> None:
    """All its time is taken to be in parallel loops."""
    engine, event = sim.engine, sim.shared[0]
    task, helpers = event.worker.task, max(min(sim.idle.size, engine.budget - engine.running), 0)
    since = max(engine.now, task.row.start)
    left, event.rate = (event.time - since) * event.rate, helpers + 1.0
    sim.agenda.remove(event)
    schedule(sim, event, Due.TASK_END, later(since, left / event.rate))
    for index in range(sim.idle.size):
        worker = sim.idle[index].worker
        if index >= helpers or worker.helping != task.serial:
            note_help(engine, worker)
        if index < helpers and not worker.helping:
            worker.helping, worker.help_start = task.serial, since


def take_tasks(sim: Simulation) -> bool:
    """Say whether any idle worker has found one."""
    engine, idle, count, waiting = sim.engine, sim.idle, sim.idle.size, sim.engine.conversions
    _count_help(sim, 0)
    for index in range(count - 1, -1, -1):
        event, worker = idle[index], idle[index].worker
        it = worker.conversion = take(waiting) if waiting.first else Operation(0)
        task = worker.task = Task(0) if it else next_task(engine, _queue_for(sim, worker))
        if task or it:
            for other in range(index + 1, idle.size):
                idle.move(other - 1, other)
            idle.size -= 1
        if it:
            note_help(engine, worker)
            it.start, it.worker = engine.now, worker.index
            schedule(sim, event, Due.TASK_END, later(it.start, conversion_time(sim, it)))
        elif task:
            row, cost = task.row, sim.task_cost if event.time == engine.now else sim.wake_cost
            row.start, row.worker, row.status = engine.now + cost, worker.index, RUNNING
            time, event.rate = kernel_time(sim, task), 1.0
            schedule(sim, event, Due.TASK_END, later(row.start, time))
            if way_of(task).is_shared and time > 2 * SHORTEST_SHARED and not task.request.worker:
                sim.shared.append(event)
            if step_of(sim, task).follower:
                _let_follower_fetch(sim, task)
    if sim.shared.size:
        _help_the_oldest(sim)
    return idle.size < count


def finish_task(sim: Simulation, event: Event) -> None:
    engine, kept, it = sim.engine, 0, event.worker.conversion
    if it:
        it.end = engine.now
        complete(engine, it)
        sim.idle.append(event)
        return
    _count_help(sim, event.worker.task.serial)
    for other in sim.shared:
        sim.shared[kept] = other
        kept += other != event
    sim.shared.size, notes = kept, engine.journal.size
    end_task(engine, event.worker, engine.now, False)
    engine.journal.size = notes  # Nothing is learned from its time.
    sim.idle.append(event)
    if engine.releaser:
        settle(engine)
        engine.releaser = Worker(0)

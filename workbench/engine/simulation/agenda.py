"""The events to come, in order of time. They are few, so a list serves."""

from __future__ import annotations

from workbench.engine.constants import NO_LIMIT
from workbench.engine.language.containers import List
from workbench.engine.language.primitives import clear_bytes
from workbench.engine.language.records import create
from workbench.engine.records import Task
from workbench.engine.simulation.records import Due, Event, Simulation, Step


def new_event(sim: Simulation) -> Event:
    if not sim.spare:
        sim.spare = create(Event, 0)
        sim.events.append(sim.spare)
    event, sim.spare = sim.spare, sim.spare.next
    clear_bytes(event.address, event.BYTES)
    return event


def discard(sim: Simulation, event: Event) -> None:
    event.next, sim.spare = sim.spare, event


def insert(events: List[Event], event: Event) -> None:
    """Put it after all whose `time` is no later."""
    earlier = events.last
    while earlier and earlier.time > event.time:
        earlier = earlier.previous
    if earlier == events.last:
        events.append(event)
    elif not earlier:
        events.prepend(event)
    else:
        event.previous, event.next = earlier, earlier.next
        earlier.next = event.next.previous = event


def later(time: int, delay: float) -> int:
    return min(time + int(min(max(delay + 0.5, 0.0), NO_LIMIT / 2)), NO_LIMIT)


def schedule(sim: Simulation, event: Event, due: Due, time: int) -> None:
    event.due, event.time = due, max(time, sim.engine.now)
    insert(sim.agenda, event)


def in_python(sim: Simulation, jobs: int) -> int:
    """Return when Python, which does one thing at a time, will have done so many more."""
    sim.python_free = later(max(sim.python_free, sim.engine.now), jobs * sim.python_cost)
    return sim.python_free


def step_of(sim: Simulation, task: Task) -> Step:
    return sim.steps[task.serial - 1]


def kernel_time(sim: Simulation, task: Task) -> float:
    step, device = step_of(sim, task), sim.devices[task.node.index]
    if step.make == device.make:
        return step.took / device.speed
    return task.request.plan.ways[task.node.index].expected

"""An operation's way: to its device, behind those before it, through a channel, and back."""

from __future__ import annotations

from workbench.engine.constants import HOST, NO_LIMIT, Action, Lane, Stage
from workbench.engine.network.frames import PART_BYTES
from workbench.engine.records import Operation
from workbench.engine.scheduling.landing import complete
from workbench.engine.simulation import agenda
from workbench.engine.simulation.agenda import later, schedule, step_of
from workbench.engine.simulation.links import first_route, send
from workbench.engine.simulation.records import Channel, Due, Event, Simulation, Team


def dispatch(sim: Simulation, it: Operation) -> None:
    """Send off an operation that has been taken from its queue."""
    engine, device = sim.engine, sim.devices[it.node.index]
    if it.action in (Action.ALLOCATE, Action.FREE):
        it.buffer = 1
        complete(engine, it)
        return
    event = agenda.new_event(sim)
    event.operation, event.blockers, it.mark = it, 1, event.address
    for awaited in it.after:
        earlier = awaited.operation
        if earlier.serial == awaited.serial and earlier.mark:
            event.blockers += not Event(earlier.mark).has_ended
    if device.is_remote:
        # The notebook sends its own data with no order ahead of it.
        is_pushed = it.action == Action.TRANSFER and it.source.node.index == HOST
        way = 0.0 if is_pushed else sim.devices[HOST].routes[it.node.index].latency
        arrival = later(agenda.in_python(sim, 1), way)
    else:
        arrival = device.fed_at = later(max(device.fed_at, engine.now), it.node.overhead)
    schedule(sim, event, Due.ARRIVAL, arrival)


def unblock(sim: Simulation, event: Event) -> None:
    event.blockers -= 1
    if event.blockers:
        return
    it, device = event.operation, sim.devices[event.operation.node.index]
    event.channel = device.channels[it.lane]
    if it.lane != Lane.KERNELS and first_route(sim, it).channel:
        event.channel = first_route(sim, it).channel if it.nbytes >= PART_BYTES else Channel(0)
    if not event.channel:
        _begin(sim, event)
        return
    event.time = 0 if device.keeps_order else -it.task.request.priority if it.task else -NO_LIMIT
    agenda.insert(event.channel.waiting, event)
    _feed(sim, event.channel)


def _find_worker(sim: Simulation, event: Event) -> bool:
    """Say whether it can begin. A worker's `token` says that it is busy."""
    it = event.operation
    if it.action == Action.TRANSFER:
        return True
    team, leader = Team(0), 0
    if it.task:
        team, leader = step_of(sim, it.task).team, step_of(sim, it.task).leader
    if leader and not sim.steps[leader - 1].has_begun:
        return False
    for index in range(it.node.crew.size):
        worker = it.node.crew[index]
        if not worker.token and (not team or team.has[worker.index]):
            event.worker, it.worker, worker.token = worker, index, 1
            return True
    return False


def _feed(sim: Simulation, channel: Channel) -> None:
    event = channel.waiting.first
    while event and channel.free:
        following = event.next
        if _find_worker(sim, event):
            channel.free -= 1
            channel.waiting.remove(event)
            _begin(sim, event)
        event = following


def _begin(sim: Simulation, event: Event) -> None:
    it = event.operation
    it.start = sim.engine.now + (0 if it.action == Action.TRANSFER else sim.launch_cost)
    if it.action == Action.TRANSFER:
        send(sim, event, first_route(sim, it), it.start)
    elif it.action == Action.LAUNCH:
        step_of(sim, it.task).has_begun = True
        schedule(sim, event, Due.KERNEL_END, later(it.start, agenda.kernel_time(sim, it.task)))
    else:
        schedule(sim, event, Due.KERNEL_END, later(it.start, conversion_time(sim, it)))


def conversion_time(sim: Simulation, it: Operation) -> float:
    pair = (it.source.form or it.target.form).id * sim.devices.size + it.node.index
    return sim.conversions[2 * pair + bool(it.target.form)]


def _message_time(sim: Simulation, source: int, target: int) -> float:
    route = sim.devices[source].routes[target]
    return route.latency if sim.devices[source].is_remote and route and route.channel else 0.0


def end(sim: Simulation, event: Event) -> None:
    it, now = event.operation, sim.engine.now
    if event.route and event.route.target != it.target.node.index:
        send(sim, event, sim.devices[HOST].routes[it.target.node.index], now)
        return
    it.end, event.has_ended = now, True
    last = it.target.node.index if it.action == Action.TRANSFER else it.node.index
    schedule(sim, event, Due.REPORT, later(now, _message_time(sim, last, HOST)))
    # What follows it joins the channel first, since it may be more urgent than what is there.
    for follower in it.followers:
        if follower.is_lined_up and follower.operation.stage == Stage.TAKEN:
            way = _message_time(sim, last, follower.operation.node.index)
            if way:
                signal = agenda.new_event(sim)
                signal.operation = follower.operation
                schedule(sim, signal, Due.SIGNAL, later(now, way))
            else:
                unblock(sim, Event(follower.operation.mark))
    if event.worker:
        event.worker.token = 0
    if event.channel:
        event.channel.free += 1
        _feed(sim, event.channel)


def report(sim: Simulation, event: Event) -> None:
    event.operation.mark = 0
    complete(sim.engine, event.operation)
    agenda.discard(sim, event)

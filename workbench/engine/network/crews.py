"""A worker's threads. They run compiled kernels and copies, and step out to Python for the rest."""

from __future__ import annotations

from workbench.engine.constants import FOREVER, RETURNED, RETURNED_NONE
from workbench.engine.heaps import take
from workbench.engine.language.entries import blocking
from workbench.engine.language.primitives import call_variant, read_clock
from workbench.engine.language.records import create
from workbench.engine.loops.sharing import ERROR_INFO, WATCH_NS
from workbench.engine.memory.spans import add_axis, begin_span, copy_on_host
from workbench.engine.network import buffers, commands, tables
from workbench.engine.network.frames import NOTEBOOK, Launch, Progress, Taint, Topic, Transfer
from workbench.engine.network.peers import peer_at
from workbench.engine.network.records import Command, Crew, Kernel, Memory, Network, Thread
from workbench.engine.network.transfers import axis_at, lay_out_end
from workbench.engine.records import Engine, Span
from workbench.engine.settling import transition
from workbench.engine.sync import lock, notify_one, unlock, wait, wake_network


def _copy(span: Span, transfer: Transfer) -> None:
    begin_span(span, transfer.source.begin, transfer.target.begin, transfer.itemsize)
    for index in range(transfer.ndim - 1, -1, -1):
        axis = axis_at(transfer, index)
        add_axis(span, axis.length, axis.source, axis.target)
    copy_on_host(span, span.axes.size - 1, span.source, span.target)


def _carry_out(network: Network, thread: Thread, command: Command, kernel: Kernel) -> bool:
    """Say no if Python must see to it."""
    order, thread.status = command.order, RETURNED
    launch, transfer = Launch(order.address), Transfer(order.address)
    if order.taint == Taint.SKIPPED:
        return True
    if commands.is_outgoing(network, command):
        lay_out_end(command, True)
        return False
    if command.lacks_memory or commands.is_chore(command):
        return False
    if order.topic == Topic.TRANSFER:
        if transfer.source.node or transfer.target.node:
            return False
        _copy(thread.worker.span, transfer)
        return True
    if not kernel:
        return not (launch.key or launch.pickled)
    error_info, scalars = thread.worker.address + ERROR_INFO, launch.address + launch.BYTES
    status = call_variant(kernel.entry, error_info, command.accesses, scalars)
    thread.status = RETURNED if status == RETURNED_NONE else status
    return thread.status == RETURNED


def _end(network: Network, thread: Thread, command: Command, end: int) -> None:
    command.is_with_crew = False
    if command.is_dropped or commands.is_chore(command):
        commands.drop(network, command)
    elif commands.is_outgoing(network, command):
        commands.send(network, command)
    else:
        is_skipped = command.order.taint == Taint.SKIPPED
        commands.finish(network, command, 0 if is_skipped else end, thread.worker.index)


def _next_command(network: Network, thread: Thread) -> Command:
    engine, crew = network.engine, thread.crew
    while not engine.closed:
        if not crew.ready.size:
            if peer_at(network, NOTEBOOK).pending.size and not commands.is_well_supplied(network):
                wake_network(engine)  # More work may hang on those reports.
            wait(engine, crew.has_work, thread.worker.waiter, WATCH_NS, FOREVER)
            continue
        command = Command(take(crew.ready, 0).address)
        if not command.is_dropped:
            if crew.ready.size:
                notify_one(engine, crew.has_work)
            return command
        _end(network, thread, command, 0)
    return Command(0)


@blocking
def run_commands(engine: Engine, network: Network, thread: Thread, command: Command) -> Command:
    """Return one for Python, or none at the close. Python may give back a kernel that it built."""
    lock(engine)
    while True:
        command = command or _next_command(network, thread)
        if not command:
            unlock(engine)
            return command
        order, kernel = command.order, Kernel(0)
        if order.topic == Topic.LAUNCH:
            command.start = 0
            kernel = Kernel(tables.find(network.kernels, Launch(order.address).key).address)
        command.start = command.start or read_clock(engine.clock)
        if not (commands.is_outgoing(network, command) or commands.is_chore(command)):
            command.has_begun = True
            commands.report(network, command, Progress.BEGUN, 0, thread.worker.index)
        unlock(engine)
        if not _carry_out(network, thread, command, kernel):
            return command
        end = read_clock(engine.clock)
        lock(engine)
        _end(network, thread, command, end)
        command = Command(0)


@transition
def end_command(
    engine: Engine, network: Network, thread: Thread, command: Command, end: int
) -> None:
    """With an `end` of 0 it is held, and Python tells the notebook why."""
    if end or command.is_dropped or commands.is_chore(command):
        _end(network, thread, command, end)
    else:
        command.is_with_crew, command.has_begun = False, True


@transition
def add_crew(engine: Engine, network: Network) -> Crew:
    network.crews.append(create(Crew, 0))
    return network.crews[network.crews.size - 1]


@transition
def add_kernel(engine: Engine, network: Network, key: int, entry: int) -> None:
    kernel = create(Kernel, 0)
    kernel.entry = entry
    tables.insert(network.kernels, kernel.address, key)


@transition
def borrow_memory(engine: Engine, network: Network, buffer: int, nbytes: int) -> Memory:
    memory = buffers.memory_of(network, buffer, nbytes)
    if memory:
        memory.users += 1
    return memory


@transition
def return_memory(engine: Engine, memory: Memory) -> None:
    buffers.let_go_of(memory)

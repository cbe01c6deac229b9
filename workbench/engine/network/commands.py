"""An order's life on a peer: it waits for its signals, is carried out, and signals in turn."""

from __future__ import annotations

from workbench.engine.constants import PACKED
from workbench.engine.heaps import push_ticket
from workbench.engine.language.primitives import WORD, copy_bytes, free, load, store
from workbench.engine.language.records import create
from workbench.engine.network import tables
from workbench.engine.network.buffers import memory_of
from workbench.engine.network.frames import (
    NOTEBOOK,
    Launch,
    Operand,
    Order,
    Place,
    Progress,
    Report,
    Taint,
    Topic,
    Transfer,
)
from workbench.engine.network.peers import add_frame, peer_at, put_signal
from workbench.engine.network.records import Command, Network
from workbench.engine.records import Region, Root, Task
from workbench.engine.sync import notify_one, wake_network

_REPORT, _REGION = Report.BYTES, Region.BYTES
_AS_ROOT = Operand.offset("itemsize") - Root.offset("itemsize")
_MANY_COMMANDS = 32
_FIRST = -(2**63) + 1
# numba takes any attribute that is named `view` for NumPy's method.
_VIEW = Region.offset("view") // WORD


def is_well_supplied(network: Network) -> bool:
    """Say whether it can go on for a while before the notebook hears from it."""
    return network.outstanding >= _MANY_COMMANDS and not network.is_urgent


def command_at(network: Network, number: int) -> Command:
    return Command(tables.find(network.commands, number).address)


def _locate(network: Network, command: Command, buffer: int, nbytes: int) -> int:
    memory = memory_of(network, buffer, nbytes)
    command.lacks_memory |= not memory
    return memory.data if memory else 0


def _lay_out_accesses(network: Network, command: Command) -> None:
    """Give a kernel what it would get in the notebook: a region and a mode for each access."""
    launch = Launch(command.order.address)
    command.accesses = launch.address + launch.words * WORD
    operand = Operand(launch.address + launch.BYTES + launch.scalars * WORD)
    region = Region(command.accesses + 2 * launch.accesses * WORD)
    for access in range(launch.accesses):
        shape, ndim = operand.address + operand.BYTES, operand.ndim
        region.data = _locate(network, command, operand.buffer, operand.buffer_bytes)
        region.data += operand.begin
        store(region.address, _VIEW, region.data)
        # Of its array, only the size of an element is ever read.
        region.root = Root(operand.address + _AS_ROOT)
        region.ndim, region.nbytes, mode = ndim, operand.itemsize, PACKED
        for axis in range(ndim - 1, -1, -1):
            mode *= load(shape, ndim + axis) == region.nbytes
            region.nbytes *= load(shape, axis)
        copy_bytes(region.address + _REGION, shape, 2 * ndim * WORD)
        store(command.accesses, 2 * access, region.address)
        store(command.accesses, 2 * access + 1, mode)
        operand = Operand(shape + 2 * ndim * WORD)
        region = Region(region.address + _REGION + 2 * ndim * WORD)


def _locate_end(network: Network, command: Command, place: Place) -> None:
    if place.peer == network.index and place.buffer and not place.node:
        place.begin += _locate(network, command, place.buffer, place.buffer_bytes)


def accept(network: Network, order: Order) -> None:
    launch, transfer, extra = Launch(order.address), Transfer(order.address), 0
    is_kernel = order.topic == Topic.LAUNCH and launch.key != 0
    if is_kernel:
        extra = order.words + launch.accesses * (2 + _REGION // WORD)
    command = create(Command, order.words + extra)
    command.order = Order(command.address + command.BYTES)
    copy_bytes(command.order.address, order.address, order.words * WORD)
    network.all_commands.append(command)
    network.outstanding += 1
    tables.insert(network.commands, command.address, 0 if is_chore(command) else order.number)
    if not is_chore(command):
        network.newest = order.number
    if is_kernel:
        _lay_out_accesses(network, command)
    elif order.topic == Topic.TRANSFER:
        transfer = Transfer(command.order.address)
        _locate_end(network, command, transfer.source)
        _locate_end(network, command, transfer.target)
        if transfer.source.peer != network.index:
            return  # Its data is its signal.
    if not order.blockers:
        _begin(network, command)


def is_chore(command: Command) -> bool:
    return command.order.topic == Topic.FREE


def is_outgoing(network: Network, command: Command) -> bool:
    order = command.order
    return order.topic == Topic.TRANSFER and Transfer(order.address).target.peer != network.index


def give_to_crew(network: Network, command: Command, node: int) -> None:
    """A device's copies overlap its kernels. Others go first, since kernels wait for them."""
    is_copy, transfer = command.order.topic != Topic.LAUNCH, Transfer(command.order.address)
    is_apart = is_copy and node != 0
    if command.order.topic == Topic.TRANSFER and transfer.source.peer == transfer.target.peer:
        is_apart &= transfer.source.node != transfer.target.node
    crew = network.crews[2 * node + is_apart]
    command.is_with_crew = True
    rank = _FIRST if is_copy else command.order.rank
    push_ticket(crew.ready, Task(command.address), rank, command.key)
    notify_one(network.engine, crew.has_work)


def send(network: Network, command: Command) -> None:
    command.is_sending, peer = True, peer_at(network, Transfer(command.order.address).target.peer)
    push_ticket(peer.transfers, Task(command.address), command.order.rank, command.key)
    wake_network(network.engine)


def _begin(network: Network, command: Command) -> None:
    order, transfer = command.order, Transfer(command.order.address)
    if order.topic != Topic.TRANSFER:
        give_to_crew(network, command, order.node)
    elif not is_outgoing(network, command):
        give_to_crew(network, command, transfer.source.node or transfer.target.node)
    elif (transfer.source.node or command.lacks_memory) and order.taint != Taint.SKIPPED:
        give_to_crew(network, command, transfer.source.node)
    else:
        send(network, command)


def signal(network: Network, peer: int, number: int, taint: Taint) -> None:
    if peer != network.index:
        put_signal(network, peer, number, taint)
        return
    command = command_at(network, number)
    if command:  # Or else it was halted.
        command.order.blockers -= 1
        command.order.taint = max(command.order.taint, taint)
        if not command.order.blockers:
            _begin(network, command)


def follow(network: Network, number: int, peer: int, follower: int) -> None:
    command = command_at(network, number)
    if command:
        command.followers.append(peer)
        command.followers.append(follower)
    else:
        signal(network, peer, follower, Taint.NONE)


def report(network: Network, command: Command, progress: Progress, end: int, worker: int) -> None:
    order, pending = command.order, peer_at(network, NOTEBOOK).pending
    made = Report(add_frame(pending, Topic.REPORT, order.number, _REPORT, 0))
    made.operation, made.progress, made.origin = order.operation, progress, network.index
    made.start, made.end, made.worker = command.start, end, worker
    if order.topic == Topic.TRANSFER:
        made.origin = Transfer(order.address).source.peer
    network.is_urgent |= not order.operation or progress == Progress.HELD
    if network.is_urgent or not network.is_napping:
        wake_network(network.engine)


def finish(network: Network, command: Command, end: int, worker: int) -> None:
    command.has_begun = True
    if command.order.taint:
        report(network, command, Progress.HELD, end, worker)
        return
    report(network, command, Progress.ENDED, end, worker)
    followers = command.followers
    for at in range(0, followers.size, 2):
        signal(network, followers[at], followers[at + 1], Taint.NONE)
    drop(network, command)


def drop(network: Network, command: Command) -> None:
    """Forget it. If a crew or a peer's queue has it, they free it as they come to it."""
    if not command.is_dropped:
        command.is_dropped = True
        tables.remove(network.commands, command.address)
        network.all_commands.remove(command)
        network.outstanding -= 1
    if not (command.is_with_crew or command.is_sending):
        command.followers.release()
        command.span.axes.release()
        free(command.staging)
        free(command.address)


def halt(network: Network) -> None:
    command = network.all_commands.first
    while command:
        following, command.followers.size = command.next, 0
        if command.order.operation and not command.has_begun:
            if command.moved and not is_outgoing(network, command):
                report(network, command, Progress.CUT_OFF, 0, 0)
            drop(network, command)
        command = following


def drop_own_transfers(network: Network, peer: int) -> None:
    """Forget those of Python's that have a lost peer at one end. The others wait for the halt."""
    command = network.all_commands.first
    while command:
        following, order = command.next, Transfer(command.order.address)
        is_own = order.topic == Topic.TRANSFER and not order.operation
        if is_own and peer in (order.source.peer, order.target.peer):
            drop(network, command)
        command = following

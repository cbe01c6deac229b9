"""A transfer's bytes, in C order: out of their buffer into frames, and back into another."""

from __future__ import annotations

from workbench.engine.heaps import take
from workbench.engine.language.primitives import WORD, copy_bytes, read_clock, reallocate
from workbench.engine.memory.spans import add_axis, begin_span
from workbench.engine.network import commands
from workbench.engine.network.frames import PART_BYTES, Data, Taint, Topic, Transfer
from workbench.engine.network.peers import add_frame
from workbench.engine.network.records import Command, Network, Peer
from workbench.engine.records import Axis, Span
from workbench.engine.sync import lock, unlock

_DATA, _AXIS = Data.BYTES, Axis.BYTES
# Fewer bytes are copied sooner than the lock changes hands.
_SHORT_BYTES = 4096


def axis_at(transfer: Transfer, index: int) -> Axis:
    return Axis(transfer.address + transfer.BYTES + index * _AXIS)


def lay_out_end(command: Command, is_source: bool) -> None:
    """Make its span that from one of its ends to dense bytes."""
    transfer, span = Transfer(command.order.address), command.span
    place = transfer.source if is_source else transfer.target
    command.nbytes = transfer.itemsize
    begin_span(span, place.begin, 0, transfer.itemsize)
    for index in range(transfer.ndim - 1, -1, -1):
        axis = axis_at(transfer, index)
        add_axis(span, axis.length, axis.source if is_source else axis.target, command.nbytes)
        command.nbytes *= axis.length
    if place.node:
        command.staging = reallocate(0, command.nbytes + 1)
        command.lacks_memory |= not command.staging
        begin_span(span, command.staging, 0, command.nbytes)


def _move(span: Span, at: int, nbytes: int, dense: int, gathers: bool) -> None:
    """Copy a stretch of the span's bytes to or from a frame."""
    width, stop = span.axes[0].length, at + nbytes
    while at < stop:
        row, address, rows, pitch = at // width, span.source + at % width, 1, 0
        run = min(width - at % width, stop - at)
        if run == width and span.axes.size > 1:
            inner = span.axes[1]
            rows, pitch = min(inner.length - row % inner.length, (stop - at) // width), inner.source
        for index in range(1, span.axes.size):
            address += row % span.axes[index].length * span.axes[index].source
            row //= span.axes[index].length
        for _ in range(rows):
            copy_bytes(dense if gathers else address, address if gathers else dense, run)
            address, dense = address + pitch, dense + run
        at += rows * run


def _gather(network: Network, peer: Peer, command: Command) -> None:
    order = command.order
    if not command.span.axes.size and order.taint != Taint.SKIPPED:
        lay_out_end(command, True)
    command.start = command.start or read_clock(network.engine.clock)
    nbytes = min(command.nbytes - command.moved, PART_BYTES)
    data = Data(add_frame(peer.outbox, Topic.DATA, order.number, _DATA, nbytes))
    data.taint, data.start, data.nbytes = order.taint, command.start, nbytes
    if nbytes:
        _move(command.span, command.moved, nbytes, data.address + _DATA, True)
    command.moved += nbytes


def fill_outbox(network: Network, peer: Peer) -> None:
    """This takes the lock itself. Only this thread drops a command that is being sent."""
    engine, queue = network.engine, peer.transfers
    lock(engine)
    while queue.size and peer.outbox.size * WORD < PART_BYTES:
        command = Command(take(queue, 0).address)
        is_wanted = not (command.is_dropped or peer.is_gone)
        if is_wanted:
            unlock(engine)
            _gather(network, peer, command)
            lock(engine)
        if is_wanted and command.moved < command.nbytes:
            commands.send(network, command)
        else:
            command.is_sending = False
            commands.drop(network, command)
    unlock(engine)


def take_data(network: Network, data: Data) -> None:
    command = commands.command_at(network, data.number)
    if not command:  # It was halted.
        return
    if not command.span.axes.size:
        lay_out_end(command, False)
    command.start, command.order.taint = data.start, max(command.order.taint, data.taint)
    if data.nbytes and not command.lacks_memory:
        if data.nbytes > _SHORT_BYTES:
            unlock(network.engine)
        _move(command.span, command.moved, data.nbytes, data.address + _DATA, False)
        if data.nbytes > _SHORT_BYTES:
            lock(network.engine)
    command.moved += data.nbytes
    node = Transfer(command.order.address).target.node
    if data.taint == Taint.SKIPPED:
        commands.finish(network, command, 0, 0)
    elif command.moved == command.nbytes and (node or command.lacks_memory):
        commands.give_to_crew(network, command, node)
    elif command.moved == command.nbytes:
        commands.finish(network, command, read_clock(network.engine.clock), 0)

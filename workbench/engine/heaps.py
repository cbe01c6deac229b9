"""Heaps of tasks."""

from __future__ import annotations

from workbench.engine.language.containers import Vector
from workbench.engine.records import Task, Ticket


def goes_before(rank: int, serial: int, other: Ticket) -> bool:
    return rank < other.rank or (rank == other.rank and serial < other.serial)


def push(heap: Vector[Ticket], task: Task) -> None:
    push_ticket(heap, task, task.rank, task.serial)


def push_ticket(heap: Vector[Ticket], task: Task, rank: int, serial: int) -> None:
    """No heap looks into its tasks, so this may be the address of anything."""
    at = heap.size
    heap.resize(at + 1)
    while at > 0 and goes_before(rank, serial, heap[(at - 1) >> 1]):
        heap.move(at, (at - 1) >> 1)
        at = (at - 1) >> 1
    ticket = heap[at]
    ticket.task, ticket.serial, ticket.rank = task, serial, rank


def take(heap: Vector[Ticket], index: int) -> Task:
    """Remove the task at an index. The first in order is at 0."""
    task, at = heap[index].task, index
    while at:  # Its ancestors each move down a level, which leaves the root to be removed.
        heap.move(at, (at - 1) >> 1)
        at = (at - 1) >> 1
    end = heap.size - 1
    last = heap[end]
    while 2 * at + 1 < end:
        child = 2 * at + 1
        if child + 1 < end and goes_before(
            heap[child + 1].rank, heap[child + 1].serial, heap[child]
        ):
            child += 1
        if goes_before(last.rank, last.serial, heap[child]):
            break
        heap.move(at, child)
        at = child
    heap.discard(at)
    return task

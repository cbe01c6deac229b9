"""When an operation is issued: once those before it are done, or its device can see to that."""

from collections.abc import Iterable

from workbench.core.messages import Command
from workbench.core.model import HOST, Operation


def _line_up(operation: Operation, earlier: Operation) -> bool:
    """Leave it to the device to run `operation` after one that is issued, and say if it can."""
    if not (operation.queue and earlier.queue and operation.chained == earlier.chained):
        return False
    if operation.cautious:
        return False
    if not operation.chained:
        # The host packs several tiles at once.
        return operation.queue == earlier.queue and operation.queue[0] != HOST
    if operation.queue[0] != earlier.queue[0]:
        return False
    if earlier not in operation.after[-4:]:
        operation.after.append(earlier)
    return True


def wait_for(operation: Operation, earlier: Operation) -> None:
    if earlier.done or earlier is operation or (earlier.issued and _line_up(operation, earlier)):
        return
    operation.blockers += 1
    earlier.followers.append(operation)


def read_from(operation: Operation, filler: Operation | None) -> None:
    if filler is not None and (filler.error or not filler.done):
        operation.inputs.append(filler)
        wait_for(operation, filler)


def start(operation: Operation, commands: list[Command]) -> None:
    """Pin the copies of a planned operation, and issue it if nothing holds it back."""
    for copy in operation.copies:
        copy.pins += 1
    _issue_if_free(operation, commands)


def finish(operation: Operation, commands: list[Command]) -> None:
    operation.done = True
    operation.inputs.clear()
    operation.after.clear()
    for copy in operation.copies:
        copy.pins -= 1
    for follower in operation.followers:
        follower.blockers -= 1
        _issue_if_free(follower, commands)
    operation.followers.clear()


def withdraw(doomed: Iterable[Operation], unfinished: Iterable[Operation]) -> None:
    """Take back some of the unfinished operations, among them all that wait for any of those."""
    for operation in doomed:
        operation.withdrawn = True
        operation.followers.clear()
        finish(operation, [])
    for operation in unfinished:
        operation.followers = [other for other in operation.followers if not other.withdrawn]


def _issue_if_free(first: Operation, commands: list[Command]) -> None:
    free = [] if first.blockers or first.issued else [first]
    while free:
        operation = free.pop()
        operation.issued = True
        commands.append(operation)
        if operation.followers and operation.queue is not None:
            followers, operation.followers = operation.followers, []
            for follower in followers:
                if not _line_up(follower, operation):
                    operation.followers.append(follower)
                    continue
                follower.blockers -= 1
                if not follower.blockers:
                    free.append(follower)

"""When an operation is issued: once those before it are done, or ahead of it in its queue."""

from workbench.core.messages import Command
from workbench.core.model import Operation


def wait_for(operation: Operation, earlier: Operation) -> None:
    in_line = earlier.issued and earlier.queue is not None and earlier.queue == operation.queue
    if not (earlier.done or in_line or earlier is operation):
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
    for copy in operation.copies:
        copy.pins -= 1
    for follower in operation.followers:
        follower.blockers -= 1
        _issue_if_free(follower, commands)
    operation.followers.clear()


def _issue_if_free(first: Operation, commands: list[Command]) -> None:
    free = [] if first.blockers or first.issued else [first]
    while free:
        operation = free.pop()
        operation.issued = True
        commands.append(operation)
        if operation.followers and operation.queue is not None:
            followers, operation.followers = operation.followers, []
            for follower in followers:
                if follower.queue != operation.queue:
                    operation.followers.append(follower)
                    continue
                follower.blockers -= 1
                if not follower.blockers:
                    free.append(follower)

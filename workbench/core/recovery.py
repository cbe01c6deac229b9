"""Taking back the part of the plan that the loss of some nodes has made impossible.

That is each operation which needs one of them, and all that waits for such an operation. A write
waits for every earlier use of its data, so nothing that goes on has overwritten what a withdrawn
task needs: each piece returns to how it was before its first withdrawn write.
"""

from collections.abc import Collection, Iterable

from workbench.boxes import Box
from workbench.core import ordering
from workbench.core.coherence import Coherence
from workbench.core.memory import Memory
from workbench.core.model import ArraySpec, Commit, Copy, Launch, Operation, Transfer
from workbench.core.validity import Validity


def withdraw(
    memory: Memory, issued: Iterable[Operation], lost: Collection[int], error: BaseException
) -> list[Operation]:
    """Withdraw operations, given all that are issued and unfinished, and return them."""
    unfinished = _with_followers(issued)
    doomed = _with_followers(op for op in unfinished if _needs(op, lost))
    ordering.withdraw(doomed, unfinished)
    for commit in unfinished:
        # It is too late to run its task again. An array that lies on a device has no host copy.
        if isinstance(commit, Commit) and commit.launch.node in lost:
            written = (memory.of(array) for array, _, _ in commit.launch.superseded)
            commit.error = None if all(each.lasting for each in written) else error
    return doomed


def _with_followers(first: Iterable[Operation]) -> list[Operation]:
    seen = dict.fromkeys(first)
    found = list(seen)
    for operation in found:  # It grows meanwhile.
        for follower in operation.followers:
            if follower not in seen:
                seen[follower] = None
                found.append(follower)
    return found


def _needs(operation: Operation, lost: Collection[int]) -> bool:
    if isinstance(operation, Commit):  # It needs only what it waits for.
        return False
    if operation.queue and operation.queue[0] in lost:
        return True
    # One that another node is carrying out ends in its own time, and keeps its source until then.
    return not operation.issued and any(copy.node in lost for copy in operation.copies)


def launches_among(withdrawn: Iterable[Operation]) -> list[Launch]:
    """Return the launches whose tasks must run again: also those that ran, and were not safe."""
    found = (op.launch if isinstance(op, Commit) else op for op in withdrawn)
    return list(dict.fromkeys(op for op in found if isinstance(op, Launch)))


def roll_back(
    memory: Memory, withdrawn: Collection[Operation], lost: Collection[int], error: BaseException
) -> list[tuple[ArraySpec, Box]]:
    """Undo the plan, and return the pieces that are left with no copy. Reading them fails."""
    launches = launches_among(withdrawn)
    for launch in launches:
        launch.withdrawn = True
    for launch in launches:
        for array, box, before in launch.superseded:
            if not (before.writer and before.writer.withdrawn):
                for piece in memory.of(array).pieces(box):
                    piece.state = before.clone()
        launch.superseded.clear()
    for transfer in withdrawn:
        # One that was issued may have begun, over the old values that were just restored.
        if isinstance(transfer, Transfer) and transfer.issued:
            for piece in memory.of(transfer.target.array).pieces(transfer.box):
                piece.state.holders.pop(transfer.target, None)
    failure = Operation(queue=None, copies=[], error=error, issued=True, done=True)
    gone = []
    for coherence in memory.arrays():
        for piece in coherence.pieces(coherence.home.box):
            if not _keep_survivors(coherence, piece.state, lost):
                piece.state.holders[coherence.home] = failure
                gone.append((coherence.array, piece.box))
    return gone


def _keep_survivors(coherence: Coherence, state: Validity, lost: Collection[int]) -> bool:
    state.holders = {
        copy: filler
        for copy, filler in state.holders.items()
        if copy.node not in lost and _exists(coherence, copy) and _fills(filler)
    }
    return bool(state.holders)


def _exists(coherence: Coherence, copy: Copy) -> bool:
    return copy.home or coherence.copies.get((copy.node, copy.box, copy.form)) is copy


def _fills(filler: Operation | None) -> bool:
    return not (filler and (filler.withdrawn or (filler.done and filler.error)))

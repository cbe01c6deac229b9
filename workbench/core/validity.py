"""What coherence knows of one piece of an array."""

from collections.abc import Collection
from dataclasses import dataclass

from workbench.boxes import Box, overlap
from workbench.core.model import Copy, Operation, Transfer


@dataclass(slots=True)
class Validity:
    # The valid copies, each with the operation that fills it. Never empty.
    holders: dict[Copy, Operation | None]
    # The last write, and all that has used the piece since.
    users: list[Operation]
    writer: Operation | None = None

    def clone(self) -> "Validity":
        return Validity(dict(self.holders), list(self.users), self.writer)

    def add_user(self, operation: Operation) -> None:
        count = len(self.users)
        if count >= 16 and not count & (count - 1):
            self.users = [user for user in self.users if not user.done]
        self.users.append(operation)

    def depends_on(self, copy: Copy, lasting: Collection[int]) -> bool:
        """Say whether it would be lost with `copy`, or be left on no node that is `lasting`."""
        if copy not in self.holders:
            return False
        own = self.holders[copy]
        if own is not None and own.done and own.error:
            return False
        return not any(
            other is not copy
            and (copy.form or not other.form)
            and (filler is None or (filler.done and not filler.error))
            and (other.node in lasting or copy.node not in lasting)
            for other, filler in self.holders.items()
        )

    def whereabouts(self, box: Box) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the nodes that have it by now, and those that it is bound for."""
        valid, arriving = list[int](), list[int]()
        holders = list(self.holders.items())
        for copy, filler in holders:  # It grows meanwhile.
            if filler and not filler.done and (transfer := _awaited_transfer(filler, copy, box)):
                arriving.append(copy.node)
                # A planned write has already struck the source from the holders.
                if all(transfer.source is not other for other, _ in holders):
                    holders.append((transfer.source, next(iter(transfer.inputs), None)))
            else:
                valid.append(copy.node)
        return tuple(valid), tuple(arriving)


def _awaited_transfer(filler: Operation, copy: Copy, box: Box) -> Transfer | None:
    """Return the unfinished transfer into `copy` that `filler` is, or that it waits for."""
    pending, seen = [filler], set[Operation]()
    while pending:
        if (operation := pending.pop()).done or operation in seen or copy not in operation.copies:
            continue
        seen.add(operation)
        if not isinstance(operation, Transfer):
            pending += operation.inputs
        elif operation.target is copy and overlap(operation.box, box):
            return operation
    return None

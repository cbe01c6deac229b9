"""What a node lacks for a task, as the coherence of each of its arrays adds to it."""

from workbench.core.model import Converter, Copy, Operation


class Shortfall:
    """What a task's inputs would take to be ready on one node."""

    __slots__ = ("conversions", "exists", "missing", "node")

    def __init__(self, node: int) -> None:
        self.node = node
        # The bytes to fetch, by the node that has them.
        self.missing: dict[int, int] = {}
        self.conversions: list[tuple[int, Converter]] = []
        # When the last of them will have been computed.
        self.exists = 0.0

    def add(self, holder: Copy, filler: Operation | None, nbytes: int) -> None:
        if filler is not None and not filler.done and filler.expected_end > self.exists:
            self.exists = filler.expected_end
        if holder.node != self.node:
            self.missing[holder.node] = self.missing.get(holder.node, 0) + nbytes

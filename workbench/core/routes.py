"""The ways between memory nodes."""

import itertools
from collections.abc import Sequence

from workbench.core.model import HOST, Lane, Node, Queue


class Routes:
    def __init__(self, nodes: Sequence[Node], *, keep_host_copy: bool = False) -> None:
        # If all data is to be kept where no loss can reach it, those nodes: the host and the disk.
        safe = (i for i, node in enumerate(nodes) if i == HOST or not node.workers)
        self.lasting = frozenset(safe if keep_host_copy else ())
        self._avoided: set[int] = set()
        self.survey(nodes)

    def survey(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        indices = range(len(nodes))
        # By target and then source: the lower, the better a source it is.
        self.distance = [[self._distance(a, b) for a in indices] for b in indices]
        # By source and then target: the links that data takes, each as the makes of its two ends.
        self.legs = [[self._legs(a, b) for b in indices] for a in indices]

    def avoid(self, node: int) -> None:
        """Make `node` a last choice as a source, so that its copies come to rest."""
        self._avoided.add(node)
        for target, distance in enumerate(self.distance):
            distance[node] = self._distance(node, target)

    def _distance(self, source: int, target: int) -> int:
        if source == target:
            return 0
        if source in self._avoided:
            return 4
        if not self._nodes[source].workers:  # A write-back to the disk may yet fail.
            return 5
        return 2 if source == HOST else 1 if self.is_direct(source, target) else 3

    def is_direct(self, source: int, target: int) -> bool:
        return source in (HOST, target) or target in (HOST, *self._nodes[source].peers)

    def queue(self, source: int, target: int) -> Queue:
        if source == target:
            return (source, Lane.KERNELS)
        if source == HOST or (target != HOST and not self._nodes[source].workers):
            return (target, Lane.COPIES_IN)
        return (source, Lane.COPIES_OUT)

    def chains(self, source: int, target: int) -> bool:
        """Say whether a transfer is chained. A staged one is the host's work, not a driver's."""
        return self._nodes[self.queue(source, target)[0]].chains and self.is_direct(source, target)

    def is_risky(self, source: int, target: int) -> bool:
        return target == HOST and self._nodes[source].perishable

    def _legs(self, source: int, target: int) -> list[tuple[str, str]]:
        stops = (source, target) if self.is_direct(source, target) else (source, HOST, target)
        makes = [self._nodes[stop].make for stop in stops]
        return list(itertools.pairwise(makes))

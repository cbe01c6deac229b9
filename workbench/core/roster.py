"""Nodes that join, retire or are lost."""

from collections.abc import Sequence

from workbench.core import recovery
from workbench.core.estimates import Estimates
from workbench.core.loads import Load
from workbench.core.memory import Memory
from workbench.core.messages import Change, Command, Emptied, Lost, Retiring, Spoiled, Unplaced
from workbench.core.model import Launch, Node, Operation, Placement, Purpose, Task, Transfer
from workbench.core.placement import Placer


class Roster:
    def __init__(
        self,
        loads: list[Load],
        memory: Memory,
        estimates: Estimates,
        placer: Placer,
        commands: list[Command],
    ) -> None:
        self._loads, self._memory, self._commands = loads, memory, commands
        self._estimates, self._placer = estimates, placer
        self.nodes: Sequence[Node] = [load.node for load in loads]
        # The operations that are issued and unfinished. All the others wait for some of these.
        self.issued: dict[Operation, None] = {}
        self.retiring: set[int] = set()
        self._lost: set[int] = set()

    def change(self, change: Change, homing: list[Placement]) -> None:
        """The tasks that wait are given back, since the nodes that they may use have changed.

        `homing` has those that wait for write-backs, which a loss may withdraw.
        """
        withdrawn = []
        if isinstance(change, Lost):
            withdrawn = self._lose(change) + [placement.task for placement in homing]
            homing.clear()
        elif isinstance(change, Retiring):
            self.retiring.add(change.node)
            self._memory.routes.avoid(change.node)
        elif len(change.nodes) > len(self.nodes):
            self._extend(change.nodes)
        self._commands.append(Unplaced(self._placer.unplace(withdrawn)))

    def _extend(self, nodes: Sequence[Node]) -> None:
        for load, node in zip(self._loads, nodes, strict=False):
            load.node = node
        self._loads += [Load(node) for node in nodes[len(self._loads) :]]
        self._memory.extend(nodes)
        self._estimates.survey()
        self.nodes = nodes

    def hand_back(self) -> None:
        """Empty the retiring nodes while their last kernels run, since they may not have long."""
        for node in sorted(self.retiring):
            load = self._loads[node]
            if load.tasks == load.launched and self._memory.evacuate(node) and not load.tasks:
                self.retiring.remove(node)
                self._commands.append(Emptied(node))

    def _lose(self, loss: Lost) -> list[Task]:
        """Forget all that was on some nodes, and return the tasks that must be offered again."""
        self._lost.update(loss.nodes)
        self.retiring -= self._lost
        withdrawn = recovery.withdraw(self._memory, self.issued, loss.nodes, loss.error)
        for operation in withdrawn:
            self.issued.pop(operation, None)
            if isinstance(operation, Transfer):
                self._memory.note_withdrawal(operation)
            elif isinstance(operation, Launch) and operation.task.purpose is Purpose.KERNEL:
                self._loads[operation.node].note_end(operation)
        gone = recovery.roll_back(self._memory, withdrawn, self._lost, loss.error)
        for node in loss.nodes:
            self._memory.clear(node)
        if gone:
            self._commands.append(Spoiled(gone))
        return [launch.task for launch in recovery.launches_among(withdrawn)]

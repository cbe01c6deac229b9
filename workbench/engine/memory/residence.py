"""Where the data of a task lies, for the tasks that only move bytes and so should run there."""

from __future__ import annotations

from workbench.engine.constants import HOST, READS
from workbench.engine.memory.holders import nearest
from workbench.engine.records import Engine, Node, Prospect, Task
from workbench.engine.walks import mode_of, pieces, region_of


def _bytes_on(task: Task, node: Node) -> int:
    """What it overwrites counts too, since that is where the next task will look for it.

    On a remote node that counts less, so that a padded tile follows its data to a new owner.
    """
    request, nbytes = task.request, 0
    for access in range(request.accesses):
        region = region_of(request, access)
        weight = 1 if node.peer and not mode_of(request, access) & READS else 4
        for piece in pieces(region.runs):
            if 0 < piece.written < task.serial or piece.holders.size:
                copy = nearest(piece, node).copy if piece.holders.size else region.root.home
                nbytes += weight * piece.nbytes * (copy.node == node)
    return nbytes


def with_most_data(engine: Engine, task: Task) -> Prospect:
    """Data that a device has as well as the host was wanted there, but new data stays on the host.

    Among equal devices, the one with the fewest tasks wins.
    """
    best, most = Prospect(0), -1
    for each in engine.prospects:  # The host comes first.
        node = engine.nodes[each.node]
        nbytes = _bytes_on(task, node)
        if nbytes == most:
            wins = nbytes > 0 if best.node == HOST else node.tasks < engine.nodes[best.node].tasks
        else:
            wins = nbytes > most
        if wins:
            best, most = each, nbytes
    return best

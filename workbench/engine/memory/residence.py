"""Where the data of a task lies, for the tasks that only move bytes and so should run there."""

from __future__ import annotations

from workbench.engine.memory.holders import nearest
from workbench.engine.records import Engine, Node, Prospect, Task
from workbench.engine.walks import pieces, region_of


def _bytes_on(task: Task, node: Node) -> int:
    """What it overwrites counts too, since that is where the next task will look for it."""
    request, nbytes = task.request, 0
    for access in range(request.accesses):
        region = region_of(request, access)
        for piece in pieces(region.runs):
            if 0 < piece.written < task.serial or piece.holders.size:
                copy = nearest(piece, node).copy if piece.holders.size else region.root.home
                nbytes += piece.nbytes * (copy.node == node)
    return nbytes


def with_most_data(engine: Engine, task: Task) -> Prospect:
    """Data that a device has as well as the host was wanted there. With none, the first wins."""
    best, most = engine.prospects[0], 1
    for each in engine.prospects:
        nbytes = _bytes_on(task, engine.nodes[each.node])
        if nbytes >= most:
            best, most = each, nbytes
    return best

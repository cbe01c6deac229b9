"""What the submitted tasks will do with each region and piece."""

from __future__ import annotations

from workbench.engine.constants import COMMUTES, HOST, NO_LIMIT, READS, WRITES, Kind
from workbench.engine.memory.copies import lies_at_home
from workbench.engine.records import Copy, Engine, Piece, Root, Task
from workbench.engine.walks import mode_of, region_of, takes_strides

# Beyond this many uses, the earlier ones count for half.
_USES_REMEMBERED = 4096


def link_uses(engine: Engine, task: Task) -> None:
    """Add a kernel to its regions' pending uses, if their copies could ever be evicted."""
    request = task.request
    if request.kind != Kind.KERNEL or (request.plan.only == HOST and engine.host.limit == NO_LIMIT):
        return
    task.has_linked_uses = True
    task.uses.resize(request.accesses)
    for access in range(request.accesses):
        use, region = task.uses[access], region_of(request, access).base
        use.task, use.region, use.copy = task, region, Copy(0)
        region.uses.append(use)
        if not region.is_offered and request.plan.only != HOST:
            region.is_offered = True
            region.root.offered += region.nbytes


def unlink_uses(task: Task) -> None:
    if task.has_linked_uses:
        task.has_linked_uses = False
        for use in task.uses:
            use.region.uses.remove(use)


def mark_stale(piece: Piece, root: Root) -> None:
    if root.is_lent and not piece.is_listed:
        piece.is_listed = True
        root.stale.append(piece)
    piece.is_stale = piece.has_left_home = True


def follow_home(task: Task, access: int, piece: Piece) -> None:
    """Keep track, in program order, of whether the array itself will be up to date."""
    request, mode, region = (
        task.request,
        mode_of(task.request, access),
        region_of(task.request, access),
    )
    home = region.root.home.node
    is_there = request.plan.only == home.index and request.kind != Kind.READ
    is_there &= not request.plan.has_forms
    if is_there:
        way = request.plan.ways[home.index]
        is_there = lies_at_home(region, home, takes_strides(request, way, access))
    if mode & WRITES and not is_there and request.kind <= Kind.HOLD:
        mark_stale(piece, region.root)
    elif piece.has_left_home and is_there and not mode & COMMUTES and request.kind <= Kind.PREFETCH:
        piece.is_stale &= request.kind == Kind.KERNEL and not mode & WRITES
        piece.has_left_home = not mode & WRITES


def count_use(task: Task, access: int, piece: Piece) -> None:
    request = task.request
    if request.kind > Kind.RELEASE:
        root = region_of(request, access).root
        if root.is_in_file and request.plan.only == root.home.node.index:
            piece.awaited_by = task.serial
        return
    piece.uses += 1
    if request.plan.only == HOST:
        piece.uses_on_host += 1
    elif not request.plan.ways[HOST].is_open:
        piece.uses_on_devices += 1
    if request.kind not in (Kind.KERNEL, Kind.READ) and mode_of(request, access) & READS:
        piece.awaited_by = task.serial
    if piece.uses > _USES_REMEMBERED:
        piece.uses, piece.uses_on_host = piece.uses // 2, piece.uses_on_host // 2
        piece.uses_on_devices //= 2

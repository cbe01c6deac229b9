"""Making room on a node. The first to go are the copies with no use in sight."""

from __future__ import annotations

from workbench.engine.constants import HOST, Kind, Letter
from workbench.engine.mail import post
from workbench.engine.memory.coherence import fetch
from workbench.engine.memory.copies import add_copy, find_copy, remove_copy
from workbench.engine.memory.holders import INVALID, MODIFIED, STILL_NEEDED, worth
from workbench.engine.memory.pins import pin, set_leaving, unpin
from workbench.engine.records import Copy, Engine, Form, Node, Region, Task
from workbench.engine.walks import pieces

# Of the idle copies, this many of the oldest and of the newest are looked at. A loop over more
# data than fits needs its newest last.
_SAMPLE = 64
# Of those with no use in sight, only this many of the oldest are compared, or half of all. Among
# all, the copies that are only read would always go first.
_CANDIDATES = 16
_USES_SEARCHED = 4
_NEVER = 2**62
# So many bytes are written back before they are needed, or each task would wait for its own.
_AHEAD_BYTES = 2 * 2**20
# Beside the tiles of files, other data stays while it takes no more than this part of the host.
_SHARE_OF_RESULTS = 8


def _next_use(copy: Copy) -> int:
    """Return the serial number of the first task that may use `copy` where it is."""
    has_parts = copy.root.offered > copy.region.nbytes * copy.region.is_offered
    if copy.node.takes_views and copy.region == copy.root.whole and has_parts:
        return 0
    use = copy.region.uses.first
    for _ in range(_USES_SEARCHED):
        if not use:
            break
        if use.task.request.plan.ways[copy.node.index].is_open:
            return use.task.serial
        use = use.next
    return _NEVER


def _price(engine: Engine, copy: Copy, gently: bool) -> int:
    """Return what it costs to evict a copy, or -1 if it must stay."""
    if copy.twins or copy.is_leaving or (gently and copy.is_prefetched):
        return -1
    value = worth(engine, copy)
    if value == STILL_NEEDED or (value == MODIFIED and copy.stuck):
        return -1
    return value + STILL_NEEDED * copy.is_prefetched


def _choose(engine: Engine, node: Node, gently: bool) -> Copy:
    unforeseen, lowest, furthest, latest = Copy(0), _NEVER, Copy(0), -1
    copy, seen, compared = node.idle.first, 0, 0
    while copy and (seen < _SAMPLE or not (unforeseen or furthest)):
        use = _NEVER if copy.is_retired else _next_use(copy)
        price = _price(engine, copy, gently) if use == _NEVER or use > latest else -1
        if price >= 0 and (copy.is_retired or price == INVALID):
            return copy
        if price >= 0 and use == _NEVER:
            if price < lowest:
                unforeseen, lowest = copy, price
            compared += 1
            if compared >= _CANDIDATES or 2 * compared * copy.nbytes >= node.used:
                break
        elif price >= 0 and not (copy.is_prefetched and furthest):
            furthest, latest = copy, use
        copy, seen = copy.next, seen + 1
    if unforeseen:
        return unforeseen
    copy = node.idle.last if copy else copy
    for _ in range(_SAMPLE):
        if not copy:
            break
        use = _next_use(copy)
        if use > latest and not copy.is_prefetched and _price(engine, copy, gently) >= 0:
            furthest, latest = copy, use
        copy = copy.previous
    return furthest


def spare_copy(engine: Engine, after: int) -> Copy:
    """Return a copy that the host can drop, and that no task up to this serial number uses."""
    copy = _choose(engine, engine.host, True)
    if copy and not _is_spare(engine, copy, after):
        copy, seen = engine.host.idle.last, 0
        while copy and not (copy.root.is_in_file and _is_spare(engine, copy, after)):
            copy, seen = copy.previous if seen < _SAMPLE else Copy(0), seen + 1
    return copy


def _is_spare(engine: Engine, copy: Copy, after: int) -> bool:
    use = copy.region.uses.first
    return (not use or use.task.serial > after) and 0 <= _price(engine, copy, True) < MODIFIED


def _would_spill(engine: Engine, copy: Copy) -> bool:
    is_for_disk = not (copy.root.home.node.workers or copy.root.is_in_file)
    return is_for_disk and copy.node.index == HOST and worth(engine, copy) >= MODIFIED


def _instead_of_spilling(engine: Engine, victim: Copy, task: Task) -> Copy:
    """Keep a stream of tiles from pushing out its small results. Return none to wait for room."""
    host, spare = engine.host, spare_copy(engine, engine.last_read)
    if spare or host.used - host.file_bytes > host.limit // _SHARE_OF_RESULTS:
        return spare or victim
    is_coming = host.launched > 0 or bool(engine.operations.first)
    may_wait = is_coming and bool(task) and task.request.kind == Kind.KERNEL
    return Copy(0) if may_wait else spare_copy(engine, 0) or victim


def _heir(engine: Engine, copy: Copy) -> Node:
    """Return the remote node that has the most room for a copy on one that retires, if any has."""
    heir, most = Node(0), copy.nbytes
    for node in engine.nodes:
        stays = node.peer != 0 and not (node.is_closed or node.is_leaving)
        if stays and node.make == copy.node.make and node.limit - node.used >= most:
            heir, most = node, node.limit - node.used
    return heir


def _write_back_target(engine: Engine, copy: Copy) -> Copy:
    """Return where to write `copy` back to: its home, or the host if that spares the disk."""
    home, host, region = copy.root.home, engine.host, copy.region
    # The notebook may have no room for what it has never had.
    is_inherited = copy.node.is_retiring and not copy.root.is_lent and not copy.form
    heir = _heir(engine, copy) if is_inherited else Node(0)
    if heir:
        return find_copy(region, heir, Form(0)) or add_copy(engine, region, heir, Form(0), Copy(0))
    if copy.node == host or home.node.workers or not region.data:
        return home
    found = find_copy(region, host, Form(0))
    if not found and host.used + region.nbytes <= host.limit:
        found = add_copy(engine, region, host, Form(0), Copy(0))
    return found or home


def save(engine: Engine, copy: Copy, region: Region) -> None:
    """Start to write back what of `region` would be lost with `copy`."""
    if region != copy.region or worth(engine, copy) >= MODIFIED:
        fetch(engine, region, _write_back_target(engine, copy), copy)


def _evict(engine: Engine, copy: Copy) -> None:
    if worth(engine, copy) < MODIFIED:
        remove_copy(engine, copy, True)
    else:
        set_leaving(copy, True)
        save(engine, copy, copy.region)
        if not copy.pins:  # Its data is on its way home from elsewhere.
            copy.node.idle.remove(copy)
            copy.node.idle.prepend(copy)


def _is_too_early(engine: Engine, task: Task, victim: Copy) -> bool:
    """Say whether a kernel would push out a result that an earlier task has yet to use.

    A quick producer would otherwise spill all that it makes, for its consumer to read back. It
    waits only while another kernel is under way, since the earlier task may wait for the user.
    """
    use, node = victim.region.uses.first, victim.node
    if not use or task.request.kind != Kind.KERNEL or victim.is_retired:
        return False
    if use.task.serial >= task.serial or use.task.rank > task.rank:
        return False
    is_under_way = engine.offered.size > 0
    for other in engine.nodes:
        is_under_way |= other.launched > 0
    is_on_its_way = node.index != HOST and not use.task.request.plan.ways[node.index].is_open
    return is_under_way and not is_on_its_way and worth(engine, victim) >= MODIFIED


def make_room(engine: Engine, node: Node, needed: int, own: int, task: Task) -> bool:
    """Evict until `needed` bytes fit, or else start the write-backs that it takes and say no.

    `own` are the bytes that the task, if there is one, has there already.
    """
    limit, gently = node.limit, bool(task) and task.request.kind == Kind.PREFETCH
    node.is_ahead = False
    if engine.now < node.short_until:
        limit = min(limit, max(node.ceiling, needed + own))
    ahead = min(limit // 8, _AHEAD_BYTES, needed * (node.waiting.size - 1))
    while node.used + needed > limit:
        node.is_crowded = True
        if node.leaving >= node.used + needed - limit + max(ahead, 0):
            return False
        victim = _choose(engine, node, gently)
        if victim and node.file_bytes and _would_spill(engine, victim):
            victim = _instead_of_spilling(engine, victim, task)
            if not victim:
                node.is_ahead = True
                return False
        node.is_ahead = bool(victim) and bool(task) and _is_too_early(engine, task, victim)
        if not victim or node.is_ahead:
            return False
        _evict(engine, victim)
    return True


def unstick(node: Node) -> None:
    """Let the write-backs that have failed be tried again. Those to a file wait for a wait."""
    node.stuck, node.is_obstructed, copy = 0, False, node.idle.first
    while copy:
        copy.stuck *= copy.root.is_in_file
        node.stuck, copy = node.stuck or copy.stuck, copy.next


def let_go(engine: Engine, node: Node) -> None:
    """Free the copies that are leaving, now that they are idle."""
    copy = node.idle.first
    while copy and (copy.is_leaving or copy.is_retired) and node.leaving:
        following = copy.next
        if copy.is_leaving:
            set_leaving(copy, False)
            if not copy.twins and worth(engine, copy) < MODIFIED:
                remove_copy(engine, copy, node.is_crowded or node.is_retiring)
        copy = following


def retire(engine: Engine, region: Region) -> None:
    """Write back the copies of a region, and make them the first victims."""
    for piece in pieces(region.runs):
        index = 0
        while index < piece.holders.size:
            copy, index = piece.holders[index].copy, index + 1
            is_own = copy.region != copy.root.whole or region.base == copy.region
            if not copy.is_home and not copy.is_retired and is_own and copy.node.limit < _NEVER:
                for each in (copy.twin, copy):
                    if each and not each.is_home:
                        pin(each)
                        each.is_retired, each.is_prefetched = True, False
                        unpin(engine, each)
                save(engine, copy, copy.region)


def evacuate(engine: Engine, node: Node) -> None:
    """Empty a retiring node while its last kernels run, since it may not have long."""
    while True:
        victim = _choose(engine, node, False)
        if not victim:
            break
        _evict(engine, victim)
    engine.is_starved = True
    # What is left cannot be saved, unless something is under way or a full disk gets room.
    may_go_on = bool(node.idle.first) and (bool(engine.operations.first) or node.is_obstructed)
    if not node.pinned and not node.tasks and not may_go_on:
        node.is_retiring = False
        post(engine, Letter.EMPTIED, node.index, 0)

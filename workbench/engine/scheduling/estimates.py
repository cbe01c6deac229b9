"""What a task would cost on each node."""

from __future__ import annotations

from workbench.engine.constants import GATHERED, HOST, READS, SHORTEST_SHARED, WRITES
from workbench.engine.memory.copies import find_copy, lies_at_home
from workbench.engine.memory.holders import filler_of, is_valid, known_copy, nearest
from workbench.engine.records import Copy, Engine, Node, Piece, Prospect, Region, Task, Way
from workbench.engine.scheduling.rivals import is_in_doubt, likely_way
from workbench.engine.walks import form_of, mode_of, pieces, region_of, takes_strides

# What one core is taken to do in a nanosecond until something has been measured, and at best.
_FLOPS, _BYTES, _PEAK_FLOPS = 20.0, 5.0, 60.0
_SHORTEST = 1000.0
# And how many cores a GPU is taken to be.
GPU_SPEED = 100
# A smaller array is a step's result, such as a norm. Each use that follows a move pays the latency.
_SMALL_BYTES = 4096
# Data with this many uses is taken to be part of an iteration.
_MANY_USES = 8


def width(engine: Engine, task: Task) -> float:
    """Return about how many of the pending tasks can run at once."""
    return max(engine.pending / max(engine.deepest - task.depth + 1, 1), 1.0)


def _guess(engine: Engine, task: Task, node: Node) -> float:
    """Go by the nodes that have been timed, or else by the task's flops and bytes."""
    request, on_one_core, nbytes = task.request, -1.0, 0
    for index in range(engine.nodes.size):  # A plan has a way for a node before that has joined.
        way = likely_way(request, index)
        if way.is_open and way.expected >= 0 and (way.has_run_natively or not is_in_doubt(way)):
            scaled = way.expected * engine.nodes[index].speed
            on_one_core = scaled if on_one_core < 0 else min(scaled, on_one_core)
    if on_one_core < 0:
        for access in range(request.accesses):
            nbytes += region_of(request, access).nbytes
        touched = nbytes * max(request.plan.passes, 1.0)
        on_one_core = max(request.flops / _FLOPS, touched / _BYTES, _SHORTEST)
    # A GPU may be a thousand cores at a matrix product, and a wrong guess would cost that much.
    return max(on_one_core, request.flops / _PEAK_FLOPS) / node.speed


def duration(engine: Engine, task: Task, node: Node) -> float:
    way = likely_way(task.request, node.index)
    if not way.is_timed:
        return 0.0
    expected = way.expected
    if expected < 0:
        expected = _guess(engine, task, node)
    elif is_in_doubt(way) and (way.runs or node.speed >= GPU_SPEED):
        # Its one run may have compiled, or have loaded a library's kernels.
        expected = min(expected, _guess(engine, task, node))
    if way.is_shared and expected > SHORTEST_SHARED:
        expected = max(expected / max(engine.budget / width(engine, task), 1.0), SHORTEST_SHARED)
    return node.overhead + expected


def _latency(engine: Engine, source: Node, target: Node) -> float:
    link, overhead = target.links[source.index], source.overhead + target.overhead
    if link.is_direct:
        return overhead + link.latency
    return overhead + engine.host.links[source.index].latency + target.links[HOST].latency


def _per_byte(engine: Engine, source: Node, target: Node) -> float:
    link = target.links[source.index]
    if link.is_direct:
        return link.per_byte
    return engine.host.links[source.index].per_byte + target.links[HOST].per_byte


def _moving(engine: Engine, source: Node, target: Node, nbytes: int) -> float:
    return _latency(engine, source, target) + nbytes * _per_byte(engine, source, target)


def _share(piece: Piece, node: Node) -> float:
    """Return the part of a transfer that falls to one task, since the others will find it there."""
    returns = piece.uses_on_devices if node.index == HOST else piece.uses_on_host
    return min((returns + 1) / max(piece.uses, 1), 1.0)


def missing_bytes(task: Task, node: Node) -> int:
    request, missing = task.request, 0
    for access in range(request.accesses):
        region = region_of(request, access)
        if mode_of(request, access) & (READS | GATHERED) == READS:
            for piece in pieces(region.runs):
                source = nearest(piece, node).copy if piece.holders.size else region.root.home
                missing += piece.nbytes * (source.node != node)
    return missing


def _add_input(engine: Engine, prospect: Prospect, region: Region, node: Node) -> None:
    last = node
    for piece in pieces(region.runs):
        source = region.root.home
        engine.is_iterative |= piece.uses >= _MANY_USES
        if piece.holders.size:
            holder = nearest(piece, node)
            source, filler = holder.copy, filler_of(holder)
            if filler:
                prospect.inputs_exist = max(prospect.inputs_exist, filler.expected_end - engine.now)
        if source.node != node and piece.nbytes:
            time = piece.nbytes * _per_byte(engine, source.node, node)
            share = _share(piece, node) if region.root.nbytes >= _SMALL_BYTES else 1.0
            if source.node != last:
                time += _latency(engine, source.node, node)
                prospect.shared_lag += share * max(node.lag, source.node.lag)
                last = source.node
            prospect.transfer += time
            prospect.shared_transfer += time * share
            prospect.missing_bytes += piece.nbytes


def _add_way_back(engine: Engine, prospect: Prospect, region: Region, node: Node) -> None:
    first, home = region.runs[0].first, region.root.home.node
    if node.index != HOST and node != home and (first.uses_on_host or region.root.is_lent):
        share = _share(first, node)
        prospect.shared_transfer += share * _moving(engine, node, engine.host, region.nbytes)
        prospect.shared_lag += share * node.lag


def _add_conversions(prospect: Prospect, way: Way, access: int, region: Region, node: Node) -> None:
    form, first = form_of(way, access), region.runs[0].first
    copy = find_copy(region, node, form)
    if copy and is_valid(first, copy):
        return
    if first.holders.size and nearest(first, node).copy.form:
        prospect.conversion += nearest(first, node).copy.form.conversion
    if form:
        prospect.conversion += form.conversion


def _backlog(node: Node, workers: int) -> float:
    return node.backlog / workers if node.tasks >= workers else 0.0


def _worker_free(engine: Engine, task: Task, node: Node, own: float) -> float:
    if node.index != HOST and not node.cores:
        return _backlog(node, node.workers)
    on_host = _backlog(engine.host, engine.budget)
    if node.index == HOST:
        return on_host
    # A device on the host's cores is no way around the host's queue. Nor is it any gain to a
    # busy host, unless it beats all the workers that must stand back for it.
    if on_host and task.request.plan.ways[HOST].is_open:
        there = duration(engine, task, engine.host)
        on_host += there if own * node.cores > there else 0.0
    return max(_backlog(node, node.workers), on_host)


def add_prospect(engine: Engine, task: Task, node: Node) -> None:
    request, prospect = task.request, engine.prospects.add()
    way, nbytes, wanted = likely_way(request, node.index), 0, 0
    prospect.node, prospect.duration = node.index, duration(engine, task, node)
    prospect.is_in_doubt = is_in_doubt(way)
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        nbytes += region.nbytes
        known = known_copy(region) if mode & GATHERED else Copy(0)
        if known:
            prospect.missing_bytes += region.nbytes * (known.node != node)
            prospect.transfer += _moving(engine, known.node, node, region.nbytes) * (
                known.node != node
            )
        elif mode & READS:
            _add_input(engine, prospect, region, node)
            if engine.has_forms:
                _add_conversions(prospect, way, access, region, node)
        if mode & WRITES:
            _add_way_back(engine, prospect, region, node)
        if node.is_crowded and not lies_at_home(region, node, takes_strides(request, way, access)):
            wanted += 0 if find_copy(region, node, form_of(way, access)) else region.nbytes
    if node.index != HOST:
        prospect.round_trip = _moving(engine, engine.host, node, nbytes) + 2 * node.lag
        prospect.round_trip += _moving(engine, node, engine.host, nbytes)
    if node.used + wanted > node.limit:  # About half of what is evicted must be saved.
        making_room = _moving(engine, node, engine.host, wanted // 2)
        prospect.transfer += making_room
        prospect.shared_transfer = prospect.transfer + making_room
    prospect.worker_free = _worker_free(engine, task, node, prospect.duration)

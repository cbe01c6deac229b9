"""Which of several variants runs a task on its node.

Such a task is placed by a plan that is only a *front*. As it starts, it takes a rival's own.
"""

from __future__ import annotations

from workbench.engine.language.primitives import WORD, copy_bytes
from workbench.engine.records import Node, Plan, Request, Rival, Way
from workbench.engine.walks import scalars_of


def is_in_doubt(way: Way) -> bool:
    return way.is_timed and way.runs < way.needed


def front_of(request: Request) -> Plan:
    return request.plan.front or request.plan


def rival_of(request: Request, index: int) -> Rival:
    end = scalars_of(request) + request.scalars * WORD
    return Rival(end - (front_of(request).rivals - index) * Rival(end).BYTES)


def _needs_trial(way: Way) -> bool:
    return is_in_doubt(way) and way.runs + way.running < way.needed


def _goes_before(way: Way, other: Way) -> bool:
    if _needs_trial(way) != _needs_trial(other):
        return _needs_trial(way)
    if _needs_trial(way) or max(way.expected, other.expected) < 0:
        return way.runs + way.running < other.runs + other.running
    return other.expected < 0 or 0 <= way.expected < other.expected


def _favourite(request: Request, node: int) -> Rival:
    """Return the one that is to be timed next, or else the fastest."""
    best = Rival(0)
    for index in range(request.plan.rivals):
        rival = rival_of(request, index)
        way = rival.plan.ways[node]
        if way.is_open and (not best or _goes_before(way, best.plan.ways[node])):
            best = rival
    return best


def likely_way(request: Request, node: int) -> Way:
    """Return how a node would run a task that has yet to be placed."""
    if request.plan.rivals and request.plan.ways[node].is_open:
        return _favourite(request, node).plan.ways[node]
    return request.plan.ways[node]


def choose_rival(request: Request, node: Node) -> bool:
    """Say no if like tasks keep the node busy, since a trial may end before they do."""
    chosen, is_on_trial, running = _favourite(request, node.index), False, 0
    if not _needs_trial(chosen.plan.ways[node.index]):
        for index in range(request.plan.rivals):
            way = rival_of(request, index).plan.ways[node.index]
            is_on_trial |= is_in_doubt(way)
            running += way.running
            if way.is_wanted and not way.running:
                chosen = rival_of(request, index)
    if is_on_trial and min(running, node.launched) >= node.workers:
        return False
    request.plan, request.entry, request.label = chosen.plan, chosen.entry, chosen.label
    request.token, request.in_python = chosen.token, chosen.in_python
    copy_bytes(scalars_of(request), scalars_of(request) + chosen.start * WORD, chosen.words * WORD)
    way = request.plan.ways[node.index]
    way.is_wanted = False
    way.chosen += 1
    way.running += 1
    return True

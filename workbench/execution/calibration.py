"""What a runtime has measured, as a machine's description keeps it."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.devices.cpu import usable_cores
from workbench.engine.constants import HOST
from workbench.models.descriptions import (
    Calibration,
    Costs,
    Duration,
    LinkInfo,
    NodeInfo,
    RecipeInfo,
)
from workbench.models.models import Models, Work
from workbench.models.nodes import Node


class Effort(NamedTuple):
    """The seconds that Python's loops have worked, or with a cluster the thread for its orders."""

    dispatching: float
    operations: int

    def per_operation(self, since: "Effort") -> float:
        dispatching, operations = map(operator.sub, self, since)
        return float(dispatching / operations) if operations > 0 and dispatching > 0 else 0.0


def calibration(
    nodes: Sequence[Node], models: Models, works: Iterable[tuple[str, Work]], costs: Costs
) -> Calibration:
    """`works` are the makes of node and the work whose durations are wanted, if they are known."""
    links, firsts = [], []
    for source, target in itertools.permutations(range(len(nodes)), 2):
        if HOST in (source, target) or target in nodes[source].peers:
            latency, seconds_per_byte = models.link(nodes[source].make, nodes[target].make)
            links.append(LinkInfo(source, target, latency, 1 / seconds_per_byte))
            firsts.append(models.first_transfer(nodes[source].make, nodes[target].make))
    if known := [seconds for seconds in firsts if seconds is not None]:
        costs = replace(costs, first_transfer=sum(known) / len(known))
    durations = [
        Duration(make, *work, seconds)
        for make, work in dict.fromkeys(works)
        if (seconds := models.duration(make, work)) is not None
    ]
    spare_cores = max(usable_cores() - nodes[HOST].workers, 0)
    return Calibration(tuple(links), (), tuple(durations), costs, spare_cores)


def works_of(recipes: Sequence[RecipeInfo], nodes: Sequence[NodeInfo]) -> list[tuple[str, Work]]:
    return [
        (node.make, Work(work.model, work.footprint, recipe.size))
        for recipe in recipes
        for work in recipe.works
        for node in nodes
        if node.kind == work.kind
    ]

"""Placements that need no comparison, because a like task has just had a clear one.

Comparing the nodes costs tens of microseconds, which a GPU's short tasks would feel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.core.model import Task
from workbench.core.models import Candidates, Work
from workbench.core.policies import Option

# A precedent is set by a short task that went to a node this many times faster than the others. It
# serves only so many tasks, which bounds the queue that can build up there unseen.
_SHORT_SECONDS, _CLEARLY_FASTER, USES = 2e-3, 4, 15
# The express path builds no queue that another node could have shortened, so there it serves more.
EXPRESS_USES = 2000
_KEPT = 1024

Choices: TypeAlias = Mapping[int, Work | None]


@dataclass(slots=True)
class Precedent:
    node: int
    index: int
    candidates: Candidates
    options: Sequence[Option]
    uses: int = 0


class Precedents:
    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Precedent] = {}

    def find(self, choices: Choices) -> Precedent | None:
        return self._known.get(tuple(choices.items()))

    def take(self, choices: Choices) -> Precedent:
        return self._known.pop(tuple(choices.items()))

    def note(
        self, task: Task, candidates: Candidates, options: Sequence[Option], chosen: int
    ) -> None:
        key, seconds = tuple(task.choices.items()), options[chosen].duration
        slower = sum(option.duration > _CLEARLY_FASTER * seconds for option in options)
        if seconds < _SHORT_SECONDS and slower == len(candidates) - 1:
            if len(self._known) >= _KEPT:
                self._known.clear()
            self._known[key] = Precedent(key[chosen][0], chosen, candidates, options)

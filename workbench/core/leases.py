"""Lending a device's copies to tasks that pass the core by."""

from collections.abc import Iterable
from typing import NamedTuple

from workbench.core.memory import Memory
from workbench.core.model import Area, Copy, Node
from workbench.modes import Mode

STREAK = 4
"""After this many tasks in a row that could have gone express, the next waits so that it can."""

# The express path has one queue. Where a device has several, longer kernels gain more from running
# side by side than the dispatcher costs them.
LONGEST_SECONDS, _LONGEST_BESIDE_STREAMS = 2e-3, 2e-4
# Where the host could run it too, the dispatcher would take longer than this to share the work out.
_LONGEST_CONTESTED = 1e-4


class Standing(NamedTuple):
    """A copy that is valid all over an area, once the operations planned so far have ended."""

    copy: Copy
    # Whether no other copy is, and whether nothing is left to fill this one.
    exclusive: bool
    filled: bool


def is_short(seconds: float | None, node: Node, *, contested: bool = False) -> bool:
    """Say whether a kernel that is expected to take this long may go express."""
    longest = _LONGEST_BESIDE_STREAMS if node.chains else LONGEST_SECONDS
    return seconds is not None and seconds <= (_LONGEST_CONTESTED if contested else longest)


def standing(memory: Memory, area: Area, node: int, now: float) -> Standing | None:
    """Return None if `node` has no copy to lend."""
    room, coherence = memory.rooms[node], memory.of(area.array)
    copy = coherence.find(area, node)
    if copy is None or room.recalling or now < room.crowded_until or copy in room.leaving:
        return None
    exclusive = filled = True
    for holders in coherence.holders_by_piece(area.box):
        if copy not in holders or ((filler := holders[copy]) and filler.error):
            return None
        exclusive &= len(holders) == 1
        filled &= filler is None or filler.done
    return Standing(copy, exclusive, filled)


def standings(
    memory: Memory, task_id: int, accesses: Iterable[tuple[Area, Mode]], node: int, now: float
) -> list[Standing] | None:
    """Return one for each access of a task, or None if the task needs something of the core."""
    found = []
    for area, mode in accesses:
        own = standing(memory, area, node, now)
        if own is None or mode is Mode.Reduce:
            return None
        if mode.writes and (not own.exclusive or memory.goes_home_early(own.copy, task_id)):
            return None
        found.append(own)
    return found


def lend(memory: Memory, copy: Copy) -> None:
    """Keep `copy` as it is, but for the tasks that use it, until it has been recalled."""
    if not copy.home:
        memory.rooms[copy.node].leased.add(copy)

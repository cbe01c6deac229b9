"""From a task whose copies exist to the transfers that must come before it."""

from collections.abc import Iterator

from workbench.boxes import Box, Piece, coalesce
from workbench.core.coherence import Coherence
from workbench.core.memory import Memory
from workbench.core.model import HOST, Commit, Launch, Operation, Purpose, Transfer
from workbench.core.ordering import read_from
from workbench.core.validity import Validity


def plan(launch: Launch, memory: Memory) -> list[Transfer]:
    """Give `launch` its copies, and return the transfers that it waits for."""
    task, room = launch.task, memory.rooms[launch.node]
    written, transfers = [], []
    for area, mode, form in task.uses_on(launch.node):
        coherence = memory.of(area.array)
        if task.purpose is Purpose.READ:
            return coherence.copy_out(area, launch)
        homing = task.purpose is Purpose.HOMING
        copy = coherence.home if homing else coherence.find(area, launch.node, form)
        assert copy is not None
        launch.copies.append(copy)
        if copy.twin:
            room.touch(copy.twin)
        room.touch(copy)
        if task.purpose is Purpose.PREFETCH and not copy.home:
            room.prefetched.add(copy)
        if mode.reads and not task.cancelled:
            transfers += coherence.read(copy, area.box, launch)
        if mode.writes:
            written.append((coherence, copy, area.box))
    # Writes come last, since the same data may be given twice with different modes.
    for coherence, copy, box in written:
        transfers += coherence.write(copy, box, launch)
    return transfers


def plan_backups(launch: Launch, memory: Memory) -> list[Operation]:
    """Return what brings home all that a planned launch writes, and then lets its task end.

    No result takes the place of the old values until all have reached the host. So whenever the
    device is lost, the host has either all that the task needs or all that it has made.
    """
    written = list(_results(launch, memory))
    if not written:
        return []
    # Pinned, the old values on the host are not evicted.
    old = (copy for _, _, before in launch.superseded for copy in before.holders)
    kept = dict.fromkeys([*launch.copies, *(copy for copy in old if copy.node == HOST)])
    commit, launch.provisional = Commit(queue=None, copies=list(kept), launch=launch), True
    arrivals, homeward = list[Transfer](), list[Transfer]()
    for coherence, box in written:
        first, last = coherence.back_up(box)
        arrivals += first
        homeward.append(last)
    for last in homeward:
        own = set(last.inputs)
        for arrival in arrivals:
            if arrival not in own:
                read_from(last, arrival)
        read_from(commit, last)
    return [*arrivals, *homeward, commit]


def _results(launch: Launch, memory: Memory) -> Iterator[tuple[Coherence, Box]]:
    """Yield disjoint boxes of what must be backed up, though a bundle's regions may overlap.

    A piece that came twice would be fetched from its home, after the copy that waits for it.
    """
    seen = set[Piece[Validity]]()
    for area, mode in launch.task.accesses:
        if mode.writes and area.elements and (coherence := memory.of(area.array)).lasting:
            pieces = coherence.pieces(area.box)
            new = [piece.box for piece in pieces if piece not in seen]
            seen.update(pieces)
            for box in [area.box] if len(new) == len(pieces) else coalesce(new):
                yield coherence, box

"""From a task whose copies exist to the transfers that must come before it."""

from workbench.core.memory import Memory
from workbench.core.model import Launch, Purpose, Transfer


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

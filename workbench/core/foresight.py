"""What the submitted tasks will do with each copy: when it is next used, and last written."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol, TypeAlias

from workbench.boxes import Box, contains
from workbench.core.model import Area, ArraySpec, Copy, Purpose
from workbench.modes import Mode

# This many tasks are read at once. They are read again when there are others to read and the
# answers have numbered this share of them, so an answer costs a few tasks' reading at most.
_HORIZON, _ANSWERS_PER_TASK = 4096, 1 / 8

_Place: TypeAlias = tuple[ArraySpec, Box]


class Upcoming(NamedTuple):
    id: int
    accesses: Iterable[tuple[Area, Mode]]
    nodes: Container[int]
    purpose: Purpose


class Agenda(Protocol):
    """The tasks that were submitted and have not ended. Their ids rise."""

    def __contains__(self, task_id: int) -> bool: ...

    def newest(self) -> int:
        """Return a number that changes when a task is submitted."""

    def first(self, count: int) -> Sequence[Upcoming]: ...


class Foresight:
    """Its answers are advice. They may be out of date, and miss a use under another box."""

    def __init__(self, agenda: Agenda | None) -> None:
        self._agenda = agenda
        self._uses = defaultdict[_Place, deque[tuple[int, Container[int]]]](deque)
        self._writes = defaultdict[_Place, list[int]](list)
        # The tasks that will bring a box of each array to its home.
        self._gatherings = defaultdict[ArraySpec, list[tuple[int, Box]]](list)
        # What `newest` was when all that was pending had been read.
        self._read_until: int | None = None
        self._answers_left = 0.0
        # Once these have ended, little of what was read is still to come.
        self._milestones: list[int] = []

    def refresh(self) -> bool:
        """Prepare for some questions, and say whether anything is known."""
        self._answers_left -= 1
        agenda = self._agenda
        if agenda is None or (newest := agenda.newest()) == self._read_until:
            return bool(self._uses)
        if self._answers_left < 0 or not any(task_id in agenda for task_id in self._milestones):
            tasks = agenda.first(_HORIZON)
            self._milestones = [task.id for task in tasks[:: -(len(tasks) // 4 + 1)]]
            self._read_until = newest if len(tasks) < _HORIZON else None
            self._answers_left = len(tasks) * _ANSWERS_PER_TASK
            self._read(tasks)
        return bool(self._uses)

    def _read(self, tasks: Sequence[Upcoming]) -> None:
        for table in (self._uses, self._writes, self._gatherings):
            table.clear()
        for task in tasks:
            for area, mode in task.accesses:
                if task.purpose is Purpose.KERNEL:
                    self._uses[area.array, area.box].append((task.id, task.nodes))
                    if mode.writes:
                        self._writes[area.array, area.box].append(task.id)
                elif task.purpose in (Purpose.HOMING, Purpose.HOLD) and mode.reads:
                    self._gatherings[area.array].append((task.id, area.box))

    def next_use(self, copy: Copy) -> int | None:
        """Return the id of the first task that may use `copy` where it is."""
        uses = self._uses.get((copy.array, copy.box))
        if not uses or self._agenda is None:
            return None
        while uses and uses[0][0] not in self._agenda:
            uses.popleft()
        # One that is often used elsewhere is not searched to the end.
        for task_id, nodes in islice(uses, 8):
            if copy.node in nodes and task_id in self._agenda:
                return task_id
        return None

    def is_final(self, copy: Copy, writer: int) -> bool:
        """Say whether what this task wrote to `copy` will go home before it is written again."""
        for gathering, box in self._gatherings.get(copy.array, ()):
            if gathering > writer and contains(box, copy.box):
                writes = self._writes.get((copy.array, copy.box), [])
                return bisect_right(writes, writer) == bisect_right(writes, gathering)
        return False

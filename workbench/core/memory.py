"""The copies on each node, and making room for more within its limit."""

from collections.abc import Collection, Sequence

from workbench.boxes import Box
from workbench.core import ordering
from workbench.core.coherence import Coherence
from workbench.core.foresight import Agenda, Foresight
from workbench.core.messages import Allocate, Command, Free, Recall
from workbench.core.model import HOST, Area, ArraySpec, Copy, Form, Launch, Node, Task, Transfer
from workbench.core.room import Room
from workbench.core.routes import Routes
from workbench.core.victims import Victims
from workbench.errors import TaskError

# After a device has refused memory, this long passes before it is asked for more again.
_SHORTAGE_SECONDS = 1.0
# A node that has lacked room lends nothing for this long, since a recall empties its queue.
_CROWDED_SECONDS = 0.25
# A smaller result takes too little time on its way home to be worth sending early.
_EARLY_BYTES = 2**20

Wanted = dict[tuple[Coherence, object, Form | None], Area]
"""The copies that a task lacks on a node. A twin comes before the copy that needs it."""


class Memory:
    def __init__(
        self, nodes: Sequence[Node], routes: Routes, commands: list[Command], agenda: Agenda | None
    ) -> None:
        self.routes = routes
        self.rooms = [Room(node.limit) for node in nodes]
        self._nodes, self._commands = nodes, commands
        self._arrays: dict[ArraySpec, Coherence] = {}
        self._foresight = Foresight(agenda)
        self._victims = Victims(self._foresight, self._arrays.__getitem__)

    def extend(self, nodes: Sequence[Node]) -> None:
        self.rooms += [Room(node.limit) for node in nodes[len(self.rooms) :]]
        self._nodes = nodes
        self.routes.survey(nodes)

    def arrays(self) -> Collection[Coherence]:
        return self._arrays.values()

    def of(self, array: ArraySpec) -> Coherence:
        known = self._arrays.get(array)
        return known or self._arrays.setdefault(array, Coherence(array, self.routes))

    def known(self, array: ArraySpec) -> Coherence | None:
        """Return None for an array that no task has brought to the core."""
        return self._arrays.get(array)

    def working_set(self, task: Task, node: int) -> tuple[list[Copy], Wanted]:
        """Return the copies that `task` needs on `node`: those that exist, and the others."""
        present, wanted = [], Wanted()
        for area, _, form in task.uses_on(node):
            coherence = self.of(area.array)
            for layout in (None, form) if form else (None,):
                if copy := coherence.find(area, node, layout):
                    present.append(copy)
                else:
                    wanted[coherence, area.box, layout] = area
        return present, wanted

    def make_room(
        self, node: int, present: Collection[Copy], wanted: Wanted, now: float, *, gently: bool
    ) -> bool:
        """Evict until `wanted` fits, or else start the write-backs that it takes and say so.

        `gently` spares the copies that were prefetched.
        """
        room, needed = self.rooms[node], size(wanted)
        if room.limit is None:
            return True
        limit = room.limit
        if now < room.short_until:
            limit = min(limit, max(room.ceiling, needed + _own_bytes(present)))
        room.leaving.difference_update(present)
        kept = {*present, *room.prefetched} if gently else present
        while (excess := room.used + needed - limit) > 0:
            room.crowded_until = now + _CROWDED_SECONDS
            if self.recall(node):
                return False
            before = room.used
            saving = sum(copy.nbytes for copy in room.saving)
            for copy in self._victims.choose(room, excess, kept):
                if excess <= 0:
                    break
                # Its worth may have grown, if the last victim was the other copy of some piece.
                if not self._arrays[copy.array].unsaved(copy):
                    self._remove(copy, evicted=True)
                    excess -= copy.nbytes
                elif saving < excess:
                    self._save(copy)
                    room.leaving.add(copy)
                    saving += copy.nbytes
            if room.used == before:
                return False
        return True

    def recall(self, node: int) -> bool:
        """Ask for the copies that a node has lent, and say whether they must be waited for."""
        room = self.rooms[node]
        if room.leased and not room.recalling:
            room.recalling = True
            self._commands.append(Recall(node))
        return room.recalling

    def note_return(self, node: int) -> None:
        self.rooms[node].leased.clear()
        self.rooms[node].recalling = False

    def create(self, node: int, wanted: Wanted) -> list[Copy]:
        room = self.rooms[node]
        copies = [
            coherence.create(area, node, form) for (coherence, _, form), area in wanted.items()
        ]
        room.copies.update(dict.fromkeys(copies))
        room.used += sum(copy.nbytes for copy in copies)
        room.peak = max(room.peak, room.used)
        self._commands.append(Allocate(node, copies))
        return copies

    def take_back(self, refused: Sequence[Copy], present: Collection[Copy], now: float) -> bool:
        """Forget copies that got no buffer. Say whether others could be evicted in their favour."""
        room = self.rooms[refused[0].node]
        for copy in reversed(refused):
            self._remove(copy, evicted=False)
        room.ceiling, room.short_until = room.used, now + _SHORTAGE_SECONDS
        return not room.copies.keys() <= set(present)

    def retire(self, area: Area) -> None:
        for copy in self.of(area.array).holders(area.box):
            room = self.rooms[copy.node]
            if room.limit is not None and not copy.home:
                for retired in filter(None, (copy.twin, copy)):
                    if not retired.home:
                        room.copies.move_to_end(retired, last=False)
                        room.retired.add(retired)
                        room.prefetched.discard(retired)
                self._save(copy)

    def send_home_early(self, launch: Launch) -> None:
        """Write back the results of a kernel that are awaited at home, while other kernels run."""
        for (_, mode), copy in zip(launch.task.accesses, launch.copies, strict=False):
            if mode.writes and self.goes_home_early(copy, launch.task.id):
                self._save(copy)

    def goes_home_early(self, copy: Copy, writer: int) -> bool:
        if copy.nbytes < _EARLY_BYTES or copy.home or copy.form:
            return False
        self._foresight.refresh()
        has_workers = self._nodes[copy.array.home].workers > 0
        return has_workers and self._foresight.is_final(copy, writer)

    def evacuate(self, node: int) -> bool:
        """Evict all of a node's copies, in time. Say whether no more can be done."""
        room = self.rooms[node]
        room.crowded_until = float("inf")  # So it lends no more.
        if self.recall(node):
            return False
        for copy in () if room.saving else sorted(room.copies, key=lambda copy: copy.twins):
            if not self._arrays[copy.array].unsaved(copy):
                if not (copy.pins or copy.twins):
                    self._remove(copy, evicted=True)
            elif copy not in room.stuck:
                self._save(copy)
                room.leaving.add(copy)
        if room.saving or any(isinstance(error, OSError) for error in room.stuck.values()):
            return False  # A full disk may yet get room.
        return all(not copy.pins and (copy in room.stuck or copy.twins) for copy in room.copies)

    def clear(self, node: int) -> None:
        """Forget the copies of a node that is lost, which are valid nowhere by now."""
        # A write-back goes on without it, if it had got as far as another node.
        self.rooms[node].saving.clear()
        for copy in list(self.rooms[node].copies):
            self._remove(copy, evicted=False)

    def _save(self, copy: Copy) -> None:
        coherence, room = self._arrays[copy.array], self.rooms[copy.node]
        if pieces := coherence.unsaved(copy):
            for transfer in coherence.fetch(pieces, self._shelter(copy)):
                transfer.saves = copy
                room.saving[copy] = room.saving.get(copy, 0) + 1
                ordering.start(transfer, self._commands)

    def _shelter(self, copy: Copy) -> Copy:
        """Return where to write `copy` back to: its home, or the host if that spares the disk."""
        coherence, area, host = self._arrays[copy.array], copy.area, self.rooms[HOST]
        if area is None or copy.node == HOST or self._nodes[coherence.home.node].workers:
            return coherence.home
        if found := coherence.find(area, HOST):
            return found
        if host.limit is None or host.used + coherence.size(area) <= host.limit:
            return self.create(HOST, {(coherence, area.box, None): area})[0]
        return coherence.home

    def note_end(self, transfer: Transfer) -> None:
        if transfer.error:
            self._arrays[transfer.source.array].forget(transfer)
        if (copy := transfer.saves) and copy in self.rooms[copy.node].saving:
            room = self.rooms[copy.node]
            self.note_withdrawal(transfer)
            # One that only passed on a task's failure had nothing to save.
            if transfer.error and not isinstance(transfer.error, TaskError):
                room.stuck[copy] = transfer.error
            # It goes at once, or the node that it was saved to could evict that copy as shared.
            busy = copy.pins or copy.twins or copy in room.saving
            if not busy and copy in room.leaving and not self._arrays[copy.array].unsaved(copy):
                self._remove(copy, evicted=True)

    def note_withdrawal(self, transfer: Transfer) -> None:
        """Stop counting on a transfer, if it is a write-back."""
        if (copy := transfer.saves) and copy in (saving := self.rooms[copy.node].saving):
            saving[copy] -= 1
            if not saving[copy]:
                del saving[copy]

    def holdings(self) -> list[tuple[int, Box, int, Box | None]]:
        """Return `Coherence.holdings` of every array, after its id."""
        return [
            (array.id, *holding)
            for array, coherence in self._arrays.items()
            for holding in coherence.holdings()
        ]

    def is_saving(self, array: ArraySpec) -> bool:
        return any(copy.array is array for room in self.rooms for copy in room.saving)

    def drop(self, array: ArraySpec) -> None:
        if coherence := self._arrays.pop(array, None):
            for copy in coherence.copies.values():
                self._free(copy, evicted=False)

    def _remove(self, copy: Copy, *, evicted: bool) -> None:
        self._arrays[copy.array].remove(copy)
        self._free(copy, evicted=evicted)

    def _free(self, copy: Copy, *, evicted: bool) -> None:
        room = self.rooms[copy.node]
        assert not (evicted and copy in room.leased), "an express task may be using it"
        room.leased.discard(copy)
        room.used -= copy.nbytes
        del room.copies[copy]
        room.unmark(copy)
        self._commands.append(Free(copy, evicted))

    def check(self) -> None:
        """Assert the invariants."""
        copies: list[set[Copy]] = [set() for _ in self.rooms]
        for coherence in self._arrays.values():
            coherence.check()
            for copy in coherence.copies.values():
                copies[copy.node].add(copy)
        for room, held in zip(self.rooms, copies, strict=True):
            assert held == room.copies.keys() and room.used == sum(copy.nbytes for copy in held)
            assert held >= {
                *room.leased,
                *room.prefetched,
                *room.retired,
                *room.leaving,
                *room.saving,
                *room.stuck,
            }
            assert room.limit is None or room.peak <= room.limit, "a node has exceeded its limit"
            assert all(copy.pins >= 0 for copy in held)


def size(wanted: Wanted) -> int:
    return sum(coherence.size(area, form) for (coherence, _, form), area in wanted.items())


def _own_bytes(present: Collection[Copy]) -> int:
    return sum(copy.nbytes for copy in set(present) if not copy.home)

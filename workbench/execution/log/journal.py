"""Reading the engine's notes into the log and the models."""

import threading
from collections.abc import Iterator
from itertools import islice, permutations

from workbench.basics.boxes import Box
from workbench.basics.interrupts import uninterrupted
from workbench.data.store import Store
from workbench.devices.disk import Disk
from workbench.engine.constants import HOST, IS_FIRST, IS_SAMPLE, TO_HOME, VIA_HOST, Note
from workbench.engine.entries import serving
from workbench.execution.arrays.homes import DiskHome
from workbench.execution.engines import Engine
from workbench.execution.log.log import Log
from workbench.execution.tasks.failures import Failures
from workbench.execution.tasks.submission import Submitter
from workbench.execution.ways import Plans, Ways

# Larger batches would live long enough to bring on full collections of garbage.
_AT_ONCE = 128
_TRANSFER, _ALLOCATION = int(Note.TRANSFER), int(Note.ALLOCATION)


def notes_in(words: list[int]) -> Iterator[tuple[int, list[int]]]:
    at = 0
    while at < len(words):
        stop = at + 2 + words[at + 1]
        yield words[at], words[at + 2 : stop]
        at = stop


def as_box(words: list[int]) -> Box:
    ends = iter(words)
    return tuple(zip(ends, ends))  # noqa: B905  A keyword would double the cost.


class Journal:
    def __init__(
        self,
        engine: Engine,
        plans: Plans,
        log: Log,
        submitter: Submitter,
        stores: dict[int, Store],
        failures: Failures,
        disk: Disk | None,
    ) -> None:
        self._engine, self._plans, self._log, self._submitter = engine, plans, log, submitter
        self._stores, self._failures, self._disk = stores, failures, disk
        self._lock, self._is_reading = threading.RLock(), False
        self._timed: set[Ways] = set()
        self._links: set[tuple[str, str]] = set()
        self.has_learned = False

    def publish_links(self, makes: set[tuple[str, str]] | None = None) -> None:
        """Tell the engine of the links between these makes of node, or of all."""
        nodes = self._plans.nodes[: len(self._engine.nodes)]
        with self._plans.lock:
            for source, target in permutations(range(len(nodes)), 2):
                pair = nodes[source].make, nodes[target].make
                if makes is None or pair in makes:
                    self._engine.set_link(source, target, *self._plans.models.link(*pair))

    def catch_up(self) -> None:
        """Any thread may call this. Afterwards all that had happened before is known."""
        with self._lock:
            if self._is_reading or not self._engine.state.journal.size:
                return
            try:
                self._is_reading = True
                with uninterrupted():
                    notes = notes_in(self._engine.collect(serving.collect_notes))
                    while some := list(islice(notes, _AT_ONCE)):
                        self._read(some)
                    self._publish()
            finally:
                self._is_reading = False

    def _read(self, notes: list[tuple[int, list[int]]]) -> None:
        # There may be several of these for each task, so the log gets them all at once.
        transfers, allocations = [], []
        for note, it in notes:
            if note == _TRANSFER:
                transfers.append(it)
            elif note == _ALLOCATION:
                allocations.append((it[0], it[1], it[2], it[3], it[4] != 0, as_box(it[5:])))
            elif note == Note.DURATION:
                self._note_duration(*it)
            elif note == Note.DROPPED:
                self._submitter.jobs.pop(it[0], None)
            elif note == Note.CONVERSION:
                self._note_conversion(*it)
            else:
                self._failures.awaken(it[0])
        self._log.note_allocations(allocations)
        self._note_transfers(transfers)

    def _publish(self) -> None:
        with self._plans.lock:
            while self._timed:
                self._plans.count_placements(ways := self._timed.pop())
                self._plans.publish(ways)
        if self._links:
            self.publish_links(self._links)
            self._links.clear()

    def _note_duration(self, plan: int, node: int, nanoseconds: int) -> None:
        if (ways := self._plans.by_id.get(plan)) and (work := ways.works[node]):
            with self._plans.lock:
                self._plans.models.record_duration(
                    self._plans.nodes[node].make, work, nanoseconds * 1e-9
                )
            self._timed.add(ways)
            self.has_learned = True

    def _note_transfers(self, notes: list[list[int]]) -> None:
        moves, come_home = [], set()
        for array, source, target, nbytes, start, end, flags, *words in notes:
            box = as_box(words)
            if flags & VIA_HOST:
                moves.append((array, source, HOST, nbytes, start, end, box))
                source = HOST
            moves.append((array, source, target, nbytes, start, end, box))
            if flags & TO_HOME:
                come_home.add(array)
            if flags & IS_SAMPLE and source != target:
                self._learn(source, target, nbytes, end - start, is_first=flags & IS_FIRST != 0)
        self._log.note_transfers(moves)
        for array in come_home:
            self.note_homecoming(self._stores[array])

    def _learn(self, source: int, target: int, nbytes: int, time: int, *, is_first: bool) -> None:
        nodes, models = self._plans.nodes, self._plans.models
        sample = nodes[source].make, nodes[target].make, nbytes, time * 1e-9
        with self._plans.lock:
            models.record_transfer(*sample)
            if is_first:
                models.record_first_transfer(*sample)
        self._links.add(sample[:2])
        self.has_learned = True

    def note_homecoming(self, store: Store) -> None:
        if self._disk and isinstance(home := store.elsewhere, DiskHome):
            self._log.note_spill(home.node, store.id, home.file.stored, self._disk.used)
        else:
            store.use_home()

    def _note_conversion(
        self, number: int, node: int, packs: int, worker: int, start: int, end: int
    ) -> None:
        form = self._plans.forms[number]
        converter = form.converters[node][not packs]
        self._submitter.note_conversion(converter, node, worker, start, end)
        with self._plans.lock:
            make = self._plans.nodes[node].make
            self._plans.models.record_duration(make, converter.work, (end - start) * 1e-9)
            self._plans.publish_form(form)

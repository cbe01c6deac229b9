"""Reading the engine's notes into the log and the models."""

import threading
from collections.abc import Iterator
from itertools import permutations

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


def notes_in(words: list[int]) -> Iterator[tuple[int, list[int]]]:
    at = 0
    while at < len(words):
        stop = at + 2 + words[at + 1]
        yield words[at], words[at + 2 : stop]
        at = stop


def as_box(words: list[int]) -> Box:
    return tuple(zip(words[::2], words[1::2], strict=True))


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
                    self._read(self._engine.collect(serving.collect_notes))
            finally:
                self._is_reading = False

    def _read(self, words: list[int]) -> None:
        for note, it in notes_in(words):
            if note == Note.TRANSFER:
                self._note_transfer(it)
            elif note == Note.ALLOCATION:
                self._log.note_allocation(it[1], it[0], it[2], as_box(it[5:]), bool(it[4]), it[3])
            elif note == Note.DURATION:
                self._note_duration(*it)
            elif note == Note.DROPPED:
                self._submitter.jobs.pop(it[0], None)
            elif note == Note.CONVERSION:
                self._note_conversion(*it)
            else:
                self._failures.awaken(it[0])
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

    def _note_transfer(self, words: list[int]) -> None:
        (array, source, target, nbytes, start, end, flags), box = words[:7], as_box(words[7:])
        if flags & VIA_HOST:
            self._log.note_transfer(array, box, source, HOST, nbytes, start, end)
        self._log.note_transfer(
            array, box, HOST if flags & VIA_HOST else source, target, nbytes, start, end
        )
        if flags & TO_HOME:
            self.note_homecoming(self._stores[array])
        if flags & IS_SAMPLE and source != target:
            nodes, models = self._plans.nodes, self._plans.models
            sample = nodes[source].make, nodes[target].make, nbytes, (end - start) * 1e-9
            with self._plans.lock:
                models.record_transfer(*sample)
                if flags & IS_FIRST:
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

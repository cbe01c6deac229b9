"""Bringing the user's own arrays and files up to date at the end of a wait."""

import weakref
from collections.abc import Iterable, Sequence
from functools import partial

from workbench.basics.boxes import Box, coalesce, whole
from workbench.data.store import Region, Store
from workbench.engine import records
from workbench.engine.constants import DONE, HOST, Kind
from workbench.engine.entries.arrays import list_stale
from workbench.execution.engines import Engine
from workbench.execution.log.notes import as_box
from workbench.execution.log.pages import Page, Span
from workbench.execution.tasks.errors import Errors
from workbench.execution.tasks.failures import Failures
from workbench.execution.tasks.jobs import Job
from workbench.execution.tasks.submission import Refusal, Submitter
from workbench.execution.tasks.waiting import Waiting
from workbench.modes import Mode


class WriteBack:
    def __init__(
        self,
        engine: Engine,
        submitter: Submitter,
        waiting: Waiting,
        failures: Failures,
        errors: Errors,
    ) -> None:
        self._engine, self._submitter, self._waiting = engine, submitter, waiting
        self._begin = partial(Update, waiting, failures, errors)
        self._lent: dict[Store, None] = {}
        # By id, the regions of registered arrays. One that has gone has sent its data home.
        # A `WeakValueDictionary` would run Python as they go, and swallow Ctrl-C there.
        self._regions: dict[int, weakref.ref[Region]] = {}

    def add(self, store: Store) -> None:
        self._lent[store] = None

    def note(self, region: Region) -> None:
        if region.store.is_lent:
            key = region.record.id
            self._regions[key] = weakref.ref(region, partial(self._regions.pop, key))

    def forget(self, store: Store) -> None:
        self._lent.pop(store, None)

    def of_all(self) -> "Update":
        """Start to bring home all that the tasks so far write."""
        update = self._begin()
        for store in list(self._lent):
            if store.mirror:
                update.mirrored.append((store, whole(store.shape)))
            # An `acquire` block's own copy is the newest, and the block would have to end first.
            is_stale = store.root.stale.size and not (store.elsewhere and self._is_acquired(store))
            if is_stale and store.is_reachable():
                words, size = self._engine.collect(list_stale, store.root), 2 * len(store.shape) + 1
                boxes = (as_box(words[at : at + size - 1]) for at in range(0, len(words), size))
                self._start(update, store, boxes)
        return update

    def of_tasks(self, spans: Sequence[Span]) -> "Update":
        """Start to bring home what these tasks were the last to write."""
        update = self._begin()
        for page, first, count in spans if self._regions else ():
            serials = range(page.first_serial() + first, page.first_serial() + first + count)
            outputs: dict[Store, list[Box]] = {}
            for found in filter(None, map(self._regions.get, page.outputs(first, count))):
                if (region := found()) and region.store.is_reachable():
                    outputs.setdefault(region.store, []).append(region.area.box)
            for store, boxes in outputs.items():
                last = [
                    each for each in store.pieces_under(boxes) if each[1].last_change in serials
                ]
                self._start(update, store, [box for box, piece in last if self._lags(piece)])
                update.mirrored += [(store, box) for box, _ in last if store.mirror]
        return update

    def _lags(self, piece: records.Piece) -> bool:
        if piece.commuting or piece.reducing:
            # Earlier tasks of its group may have yet to run, and might be waiting for the user.
            return not self._waiting.may_be_blocked
        # If it is not stale, the errand that brings it home may have yet to run.
        return bool(piece.has_left_home)

    def _is_acquired(self, store: Store) -> bool:
        jobs = map(self._submitter.jobs.get, list(self._waiting.holders))
        return any(job and job.regions[0].store is store for job in jobs)

    def _start(self, update: "Update", store: Store, pieces: Iterable[Box]) -> None:
        """As a read, this moves only what has changed, and leaves the other copies valid."""
        kind = Kind.HOLD if store.home_node == HOST else Kind.PREFETCH
        for box in coalesce(pieces):
            region = store.region(box, tuple(range(len(box))), dense=False)
            job = self._submitter.errand(kind, region, Mode.R, store.home_node)
            token = self._submitter.name(job)
            try:
                update.jobs.append((job, *self._submitter.submit(job)))
            except Refusal:  # It is being given back, and so comes home too.
                update.released += [] if self._waiting.may_be_blocked else [store]
                return
            finally:
                self._engine.end_hold(token, False, 0)  # Its data comes all the same.


class Update:
    """The transfers of one wait."""

    def __init__(self, waiting: Waiting, failures: Failures, errors: Errors) -> None:
        self._waiting, self._failures, self._errors = waiting, failures, errors
        self.jobs: list[tuple[Job, Page, int]] = []
        self.released: list[Store] = []
        self.mirrored: list[tuple[Store, Box]] = []

    def rows(self) -> list[tuple[Page, int]]:
        return [(page, index) for _, page, index in self.jobs]

    def finish(self) -> int:
        """Wait for the transfers. Return the number of a failure that left data behind, or 0."""
        failure = 0
        for job, page, index in self.jobs:
            if page.rows["status"][index] < DONE:
                self._waiting.for_row(page.row_address(index))
            store, box = job.regions[0].store, job.regions[0].area.box
            if self._failures.losses and (poison := store.state(box)[0]) in self._failures.losses:
                self._failures.awaken(failure := poison)
            elif error := int(page.rows["error"][index]):
                failure = int(page.rows["serial"][index])
                what = f"{store.name!r} could not be brought home."
                self._failures.record(failure, what, self._errors.get(error))
        for store in self.released:
            self._waiting.for_event(store.given_back)
        for store, box in self.mirrored:
            store.publish(box)
        return failure

    def finish_or_raise(self) -> None:
        if failure := self.finish():
            raise self._failures.explain(failure)

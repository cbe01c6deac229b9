"""Bringing the user's own arrays up to date at the end of a wait.

Only a task that Python has seen can be the first to leave a region's value away from its home, so
noting those finds all that may be stale, and a wait looks at nothing else.
"""

from collections.abc import Iterable, Sequence
from weakref import WeakValueDictionary

from workbench.boxes import Box, coalesce, extent, whole
from workbench.core.model import HOST, Purpose
from workbench.data.store import Region, Store
from workbench.dispatch.failures import Failures
from workbench.dispatch.jobs import Job
from workbench.dispatch.pages import Page, Span
from workbench.dispatch.submission import Refusal, Submitter
from workbench.dispatch.waiting import Waiting
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.modes import Mode


class WriteBack:
    def __init__(
        self, engine: Engine, submitter: Submitter, waiting: Waiting, failures: Failures
    ) -> None:
        self._engine, self._submitter = engine, submitter
        self._waiting, self._failures = waiting, failures
        # By id, the regions of registered arrays. One that has gone has sent its data home.
        self._regions = WeakValueDictionary[int, Region]()
        self._mirrored: set[Store] = set()

    def note(self, region: Region) -> None:
        if region.store.lent is not None:
            self._regions[region.record.id] = region
        if region.store.mirror:
            self._mirrored.add(region.store)

    def forget(self, store: Store) -> None:
        self._submitter.written.pop(store, None)
        self._mirrored.discard(store)

    def of_all(self) -> "Update":
        """Start to bring home all that the tasks so far write."""
        update = Update(self._submitter, self._waiting, self._failures)
        for store, boxes in self._submitter.written.copy().items():
            if store.elsewhere and self._is_acquired(store):
                continue  # The block's own copy is the newest, and it would have to end first.
            update.settles[store] = boxes = boxes.copy()
            if store.is_reachable():
                pieces = store.pieces_under(boxes)
                self._start(update, store, [b for b, piece in pieces if _is_away(store, piece)])
        update.mirrored += [(store, whole(store.shape)) for store in list(self._mirrored)]
        return update

    def of_tasks(self, spans: Sequence[Span]) -> "Update":
        """Start to bring home what these tasks were the last to write."""
        update = Update(self._submitter, self._waiting, self._failures)
        for page, first, count in spans if self._regions else ():
            serials = range(page.first_serial() + first, page.first_serial() + first + count)
            outputs: dict[Store, list[Box]] = {}
            for region in map(self._regions.get, page.outputs(first, count)):
                if region and region.store.is_reachable():
                    outputs.setdefault(region.store, []).append(region.area.box)
            for store, boxes in outputs.items():
                last = [
                    each for each in store.pieces_under(boxes) if each[1].last_change in serials
                ]
                self._start(update, store, [box for box, piece in last if self._lags(store, piece)])
                update.mirrored += [(store, box) for box, _ in last if store.mirror]
        return update

    def _lags(self, store: Store, piece: records.Piece) -> bool:
        if piece.commuting or piece.reducing:
            # Earlier tasks of its group may have yet to run, and might be waiting for the user.
            return not self._waiting.may_be_blocked
        # An errand that has yet to run may be the one that brings it home.
        is_on_its_way = piece.writer_serial != piece.last_change
        return store in self._submitter.written and (is_on_its_way or _is_away(store, piece))

    def _is_acquired(self, store: Store) -> bool:
        jobs = map(self._submitter.jobs.get, list(self._waiting.holders))
        return any(job and job.regions[0].store is store for job in jobs)

    def _start(self, update: "Update", store: Store, pieces: Iterable[Box]) -> None:
        """As a read, this moves only what has changed, and leaves the other copies valid."""
        home = store.spec.home
        for box in coalesce(pieces):
            region = store.region(box, extent(box), self, dense=False)
            how = (records.HOLD, Purpose.HOLD) if home == HOST else (records.HINT, Purpose.PREFETCH)
            job = Job([region], [Mode.R], {home: None}, *how)
            token = self._submitter.name(job)
            try:
                update.jobs.append((job, *self._submitter.submit(job)))
            except Refusal:  # It is being given back, and so comes home too.
                update.released += [] if self._waiting.may_be_blocked else [store]
                return
            finally:
                self._engine.end_hold(token, False, 0)  # Its data comes all the same.


def _is_away(store: Store, piece: records.Piece) -> bool:
    return piece.place != records.HOME or store.elsewhere is not None


class Update:
    """The transfers of one wait. Until it has finished, the next wait would ask for them too."""

    def __init__(self, submitter: Submitter, waiting: Waiting, failures: Failures) -> None:
        self._submitter, self._waiting, self._failures = submitter, waiting, failures
        self.jobs: list[tuple[Job, Page, int]] = []
        self.released: list[Store] = []
        # The entries of `Submitter.written` that it answers.
        self.settles: dict[Store, dict[Box, int]] = {}
        self.mirrored: list[tuple[Store, Box]] = []

    def rows(self) -> list[tuple[Page, int]]:
        return [(page, index) for _, page, index in self.jobs]

    def finish(self) -> int:
        """Wait for the transfers. Return the number of a failure that left data behind, or 0."""
        failure = 0
        for job, page, index in self.jobs:
            if page.rows["status"][index] < records.DONE:
                self._waiting.for_row(page.row_address(index))
            store, box = job.regions[0].store, job.regions[0].area.box
            if self._failures.losses and (poison := store.state(box)[0]) in self._failures.losses:
                self._failures.awaken(failure := poison)
            elif job.error:
                failure = int(page.rows["serial"][index])
                what = f"{store.name!r} could not be brought home."
                self._failures.record(failure, what, job.error)
                self.settles.pop(store, None)
        for store in self.released:
            self._waiting.for_event(store.given_back)
        for store, settled in self.settles.items():
            self._submitter.settle_written(store, settled)
        for store, box in self.mirrored:
            store.publish(box)
        return failure

    def finish_or_raise(self) -> None:
        if failure := self.finish():
            raise self._failures.explain(failure)

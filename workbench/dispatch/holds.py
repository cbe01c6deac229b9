"""Using a handle's data on the host, in its turn among the tasks."""

import contextlib
import sys
from collections.abc import Generator
from typing import Any

from workbench.clock import now
from workbench.core.model import HOST, Purpose
from workbench.data.aliases import lock_views_of
from workbench.data.handle import Handle
from workbench.data.locks import detached_view
from workbench.data.store import Region
from workbench.dispatch.blocks import Block, end_of_block, linger
from workbench.dispatch.failures import Failures
from workbench.dispatch.jobs import Job
from workbench.dispatch.machine import Topology
from workbench.dispatch.sizes import check_fits
from workbench.dispatch.submission import Refusal, Submitter
from workbench.dispatch.threads import caller, refuse_in_kernel
from workbench.dispatch.waiting import Waiting
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.errors import DataError, TaskError
from workbench.modes import Array, Mode


class GivenBackError(DataError):
    """The handle's array is the user's again."""


def unwritten(handle: Handle) -> DataError:
    return DataError(
        f"{handle.name!r} comes from `wb.empty`, and no task has written all of it yet. Write it "
        "first, with the mode wb.W, or register an array such as `np.zeros(...)`."
    )


def given_back(handle: Handle) -> DataError:
    return GivenBackError(f"{handle.name!r} has been given back. Register the array again.")


def read_only(handle: Handle) -> DataError:
    cause = "has elements that share memory" if handle._store.was_writable else "was read-only"
    return DataError(
        f"{handle.name!r} cannot be written, since its array {cause}. Use a copy of it."
    )


class Holds:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        submitter: Submitter,
        waiting: Waiting,
        failures: Failures,
    ) -> None:
        self._machine, self._engine, self._submitter = machine, engine, submitter
        self._waiting, self._failures = waiting, failures

    def read(self, handle: Handle) -> Array:
        store = handle._store
        with contextlib.suppress(GivenBackError):
            if store.elsewhere is None:
                with self.acquire(handle, Mode.R) as array:
                    return array.copy()
            outlet = store.outlet(handle._box, handle.shape, handle)
            with Block(self._hold(handle, Mode.R, outlet)):
                store.close_outlet(outlet)
                return outlet.writable
        self._waiting.for_event(store.given_back)
        if not self.check_given_back(handle):
            raise unwritten(handle)
        return store.read_home(handle._box).reshape(handle.shape)

    def acquire(self, handle: Handle, mode: Mode) -> Block[Array]:
        if mode.writes and not handle._store.writable:
            raise read_only(handle)
        if handle._store.elsewhere:
            check_fits(self._machine, handle, HOST, "Acquiring")
        return Block(self._hold(handle, mode))

    def check_given_back(self, handle: Handle) -> bool:
        """Raise if data that was given back is spoiled. Say whether all of it was written."""
        poison, written = handle._store.state(handle._box)
        if poison:
            raise self._spoiled(handle, poison)
        return written

    def _spoiled(self, handle: Handle, cause: int) -> TaskError:
        consequence = f"{handle.name!r} was spoiled by a task that did not succeed."
        if cause in self._failures.losses:
            consequence = f"{handle.name!r} is lost, or was to be computed from data that is."
        return self._failures.explain(cause, consequence)

    def _hold(
        self, handle: Handle, mode: Mode, outlet: Region | None = None
    ) -> Generator[Any, Any, None]:
        refuse_in_kernel("read or acquire a handle")
        store, purpose = handle._store, Purpose.READ if outlet else Purpose.HOLD
        store.check_mirror(handle._box)
        dense = store.elsewhere is not None
        region = outlet or store.region(handle._box, handle.shape, handle, dense=dense)
        job = Job([region], [mode], {HOST: None}, records.HOLD, purpose)
        # What the data's poison becomes when the hold ends, or None if it stays as it is.
        is_new = mode is Mode.W and not handle._store.state(handle._box)[1]
        poison = records.HALF_WRITTEN if is_new else None
        # The token exists before the hold does, so that an interrupt at any point can undo it.
        token = self._submitter.name(job)
        try:
            self._waiting.holders[token] = caller()
            try:
                page, index = self._submitter.submit(job)
            except Refusal as refusal:
                if refusal.code == records.UNWRITTEN:
                    raise unwritten(handle) from None
                raise given_back(handle) from None
            self._waiting.for_row(page.row_address(index))
            if cause := int(page.rows["cause"][index]):
                raise self._spoiled(handle, cause)
            if job.error:
                poison = int(page.rows["serial"][index])
                self._failures.record(poison, f"{handle.name!r} could not be fetched.", job.error)
                raise self._failures.explain(poison)
            base = detached_view(region.writable if mode.writes else region.readable)
            lent = base.view()
            references = sys.getrefcount(base)
            yield lent
            page.hold_ends[index] = now()
            lent.flags.writeable = base.flags.writeable = False
            if mode.writes and (views := sys.getrefcount(base) - references):
                lock_views_of(base, views)
            if store.mirror:
                store.mirror.publish(handle._box)
            if not (yield from end_of_block()):
                poison = 0
        finally:
            try:
                self._engine.end_hold(token, poison is not None, poison or 0)
            finally:
                self._waiting.holders.pop(token, None)
        yield from linger()

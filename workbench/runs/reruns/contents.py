"""Copying the values of registered arrays, with as little effect on the runtime as can be."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from workbench.basics.boxes import Box, extent, volume, whole
from workbench.data.handle import Handle
from workbench.data.store import Store
from workbench.engine.constants import Kind
from workbench.errors import WorkbenchError
from workbench.execution.arrays.holds import GivenBackError
from workbench.execution.arrays.registry import Registry
from workbench.execution.executor import Executor
from workbench.execution.tasks.submission import Refusal
from workbench.modes import Array
from workbench.runs.reruns.program import Contents

# What a recording without data keeps of integers, and as much again of the rest. Integers come
# apart, since a wrong one may be an index.
_KEPT_BYTES = 16 * 2**20
# With data, this much of what `read` returned is kept, and of arrays is copied before the start.
_READ_BYTES, _EARLY_BYTES = 64 * 2**20, 256 * 2**20
_EARLY_ARRAYS = 256
_BYTES_PER_COPY = 512
# Looking through more pieces of an array than this is no longer cheap.
_MOST_PIECES = 4096


def at_rest(store: Store, *, fill: bool = False) -> Contents:
    """Return the values in an array's home. With `fill`, poisoned ones are zeros."""
    return _gather(store, store.read_home, fill)


def fetch(executor: Executor, store: Store, *, fill: bool = False) -> Contents:
    """Return an array's values once the tasks so far have written them. No failure is raised."""
    submitter, waiting = executor.submitter, executor.waiting
    if store in submitter.reductions:
        submitter.merge_reductions(store, whole(store.shape))
    with contextlib.suppress(Refusal, GivenBackError):
        if not store.root.given_back and executor.engine.is_in_use(store.root):
            handle = Handle(executor.registry, store)
            region = store.region(handle._box, handle._axes, dense=False)
            page, index = submitter.submit(submitter.errand(Kind.JOIN, region))
            waiting.for_row(page.row_address(index))
        if not store.root.given_back and not store.survey()[2]:
            return _gather(store, partial(_copy_out, executor.registry, store), fill)
    if store.root.given_back:
        waiting.for_event(store.given_back)
    return at_rest(store, fill=fill)


def _copy_out(registry: Registry, store: Store, box: Box) -> Array:
    """Unlike `read`, this leaves the host's copy stale, so later tasks are placed as before."""
    return registry.copy_out(Handle(registry, store, None, box), apart=True)


def _gather(store: Store, read: Callable[..., Array], fill: bool) -> Contents:
    sound, poisoned, _ = store.survey()
    zeros = [(box, np.zeros(extent(box), store.dtype)) for box in poisoned if fill]
    return [(box, read(box)) for box in sound if volume(box)] + zeros


def has_integers(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(has_integers(dtype[name].base) for name in dtype.names)
    return dtype.kind in "iu"


class Sampler:
    """Decides which values a recording keeps: with `everything` all, and else what is cheap."""

    def __init__(self, executor: Executor, *, everything: bool) -> None:
        self._executor, self._everything = executor, everything
        self._room = {True: _KEPT_BYTES, False: _KEPT_BYTES}
        self._room_for_reads = _READ_BYTES if everything else 0
        # What is copied before the clock starts does not hold the program up.
        self._early: dict[int, tuple[int, Contents]] = {}
        executor.registry.release_dropped()
        room = _EARLY_BYTES if everything else _KEPT_BYTES
        for store in list(executor.registry.stores.values())[: -_EARLY_ARRAYS - 1 : -1]:
            if store.nbytes <= room and self._is_idle(store) and (everything or store.survey()[2]):
                with contextlib.suppress(WorkbenchError):
                    self._early[store.id] = (store.last_write(), fetch(executor, store, fill=True))
                    room -= store.nbytes

    def initial(self, store: Store) -> Contents | None:
        """Return the values of an array that the recording has yet to use, if they are kept."""
        write, early = self._early.pop(store.id, (-1, None))
        if early is not None and (not self._is_idle(store) or not 0 <= write == store.last_write()):
            early = None  # Another thread has come between.
        if self._everything:
            return fetch(self._executor, store, fill=True) if early is None else early
        if store.began_blank and self._is_idle(store) and not any(store.survey()[:2]):
            return []
        if (early is not None or self._is_at_hand(store)) and self._take(store.dtype, store.nbytes):
            return at_rest(store, fill=True) if early is None else early
        return None

    def written(self, view: Array) -> Array | None:
        return view.copy() if self._everything or self._take(view.dtype, view.nbytes) else None

    def read(self, values: Array) -> Array | None:
        if values.nbytes + _BYTES_PER_COPY > self._room_for_reads:
            return None
        self._room_for_reads -= values.nbytes + _BYTES_PER_COPY
        return values.copy()

    def _is_at_hand(self, store: Store) -> bool:
        return self._is_idle(store) and store.survey()[2]

    def _is_idle(self, store: Store) -> bool:
        executor = self._executor
        busy = store in executor.submitter.reductions or executor.engine.is_in_use(store.root)
        return not (busy or store.root.given_back) and store.piece_count <= _MOST_PIECES

    def _take(self, dtype: np.dtype[Any], nbytes: int) -> bool:
        kind, cost = has_integers(dtype), nbytes + _BYTES_PER_COPY
        fits = cost <= self._room[kind]
        self._room[kind] -= cost * fits
        return fits

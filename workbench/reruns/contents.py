"""Copying the values of registered arrays, with as little effect on the runtime as can be."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.boxes import extent, volume, whole
from workbench.data.handle import Handle
from workbench.data.store import Store
from workbench.dispatch.executor import Executor
from workbench.dispatch.jobs import Job
from workbench.dispatch.submission import Refusal
from workbench.engine.records import JOIN
from workbench.modes import Array, Mode
from workbench.reruns.program import Contents

# What a recording without data keeps of integers, and as much again of the rest. Integers come
# apart, since a wrong one may be an index.
_KEPT_BYTES = 16 * 2**20
# With data, this much of what `read` returned is kept, and of arrays is copied before the start.
_READ_BYTES, _EARLY_BYTES = 64 * 2**20, 256 * 2**20
_EARLY_ARRAYS = 256
_BYTES_PER_COPY = 512


def at_rest(store: Store, *, fill: bool = False) -> Contents:
    """Return the values in an array's home. With `fill`, poisoned ones are zeros."""
    return _gather(store, store.read_home, fill)


def fetch(executor: Executor, store: Store, *, fill: bool = False) -> Contents:
    """Return an array's values once the tasks so far have written them. No failure is raised."""
    if store in executor.submitter.reductions:
        executor.submitter.merge_reductions(store, whole(store.shape))
    if executor.engine.is_in_use(store.root.address):
        with contextlib.suppress(Refusal):  # It is being given back.
            page, index = executor.submitter.submit(Job([store.whole()], [Mode.R], {}, JOIN))
            executor.waiting.for_row(page.row_address(index))
    if store.root.given_back:
        executor.waiting.for_event(store.given_back)
    if store.root.given_back or store.survey()[2]:
        return at_rest(store, fill=fill)
    custody = executor.custody
    return _gather(store, lambda box: custody.read(Handle(custody, store, None, box)), fill)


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
        self._early: dict[int, Contents] = {}
        serial, room = executor.engine.state.serial, _EARLY_BYTES if everything else _KEPT_BYTES
        for store in list(executor.custody.stores.values())[: -_EARLY_ARRAYS - 1 : -1]:
            if store.nbytes <= room and self._is_at_hand(store):
                self._early[store.id], room = at_rest(store, fill=True), room - store.nbytes
        if executor.engine.state.serial != serial:  # Another thread may have changed them.
            self._early.clear()

    def initial(self, store: Store) -> Contents | None:
        """Return the values of an array that the recording has yet to use, if they are kept."""
        early = self._early.pop(store.id, None)
        if self._everything:
            return fetch(self._executor, store, fill=True) if early is None else early
        if store.began_blank and not any(store.survey()[:2]):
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
        return not self._executor.engine.is_in_use(store.root.address) and store.survey()[2]

    def _take(self, dtype: np.dtype[Any], nbytes: int) -> bool:
        kind, cost = has_integers(dtype), nbytes + _BYTES_PER_COPY
        fits = cost <= self._room[kind]
        self._room[kind] -= cost * fits
        return fits

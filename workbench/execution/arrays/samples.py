"""Evenly spaced elements of an array, read from whichever copies hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.basics.boxes import Box, coalesce, slabs, slices, volume, whole
from workbench.data.store import Store
from workbench.engine.constants import HOST, Contents
from workbench.engine.records import Copy
from workbench.execution.arrays.homes import DiskHome
from workbench.execution.executor import Executor
from workbench.execution.log.notes import as_box
from workbench.modes import Array

# A file's library may decode all that lies between the elements that are wanted.
MOST_FILE_BYTES, _SLAB_BYTES = 256 * 2**20, 32 * 2**20


class Sample:
    """The elements of `store` at these indices. Its own boxes count those elements."""

    def __init__(self, executor: Executor, store: Store, indices: Sequence[range]) -> None:
        self._executor, self._store, self.indices = executor, store, tuple(indices)
        self.values = np.zeros([len(each) for each in indices], store.dtype)
        self.known = np.zeros(self.values.shape, bool)
        # By the failure that has spoiled them.
        self.spoiled: dict[int, list[Box]] = {}
        self._is_large = volume(self._spanned(whole(self.values.shape))) > (
            MOST_FILE_BYTES // store.dtype.itemsize
        )
        # Whether some of it has been left in its file for that reason.
        self.is_partial = False

    def update(self, pieces: Array) -> None:
        """Each row has the words of a piece that `find_pieces` has found."""
        fields = [(each.start, each.step, len(each)) for each in self.indices for _ in "ab"]
        start, step, count = np.array(fields, np.int64).reshape(-1, 3).T
        boxes = np.clip(-((start - pieces[:, 3:]) // step), 0, count)
        is_hit = (boxes[:, ::2] < boxes[:, 1::2]).all(axis=1)
        alike: dict[tuple[int, ...], list[Box]] = {}
        for state, box in zip(pieces[is_hit, :3].tolist(), boxes[is_hit].tolist(), strict=True):
            alike.setdefault(tuple(state), []).append(as_box(box))
        for (copy, poison, contents), parts in alike.items():
            for box in coalesce(parts):
                self.known[slices(box)] = bool(copy) and self._fill(box, Copy(copy), contents)
                if poison:
                    self.spoiled.setdefault(poison, []).append(box)

    def _fill(self, box: Box, copy: Copy, contents: int) -> bool:
        """Say whether there are values for `box`."""
        store, node, target = self._store, copy.node.index, self.values[slices(box)]
        steps = tuple(slice(None, None, each.step) for each in self.indices)
        if contents == Contents.UNTOUCHED and store.began_blank:
            target[...] = target if store.constant is None else store.constant
            return store.constant is not None
        if node == HOST:
            target[...] = self._executor.buffers.on_host(copy, self._spanned(box))[steps]
        elif driver := self._executor.drivers.get(node):
            window = self._executor.buffers.window(copy, self._spanned(box))
            strides = tuple(n * i.step for n, i in zip(window.strides, self.indices, strict=True))
            dense = np.empty(target.shape, store.dtype)
            driver.copy_now(replace(window, shape=dense.shape, strides=strides), dense)
            target[...] = dense
        elif self._is_large and not (contents or isinstance(store.elsewhere, DiskHome)):
            self.is_partial = True
            return False
        else:
            assert store.elsewhere
            for part in self._reads(box):
                self.values[slices(part)] = store.elsewhere.read(self._spanned(part))[steps]
        return True

    def _reads(self, box: Box) -> Iterator[Box]:
        """Our own files are plain, so the rows between those that are wanted cost nothing."""
        each = self._store.dtype.itemsize * volume(self._spanned(box)) // volume(box)
        rows = max([stop - start for start, stop in box if stop - start > 1][:1], default=1)
        is_plain = isinstance(self._store.elsewhere, DiskHome) and self._is_large
        return slabs(box, each, each * volume(box) // rows if is_plain else _SLAB_BYTES)

    def _spanned(self, box: Box) -> Box:
        """Return the least box of the array that has these elements."""
        spans = zip(self.indices, box, strict=True)
        return tuple((each[start], each[stop - 1] + 1) for each, (start, stop) in spans)

"""The thread that takes frames of a watched array. `engine/tasks/frames.py` explains them."""

import contextlib
import ctypes
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from workbench.basics.boxes import Box, coalesce, whole
from workbench.basics.latch import Latch
from workbench.basics.switching import prompt_turns
from workbench.data.store import Store
from workbench.engine import records
from workbench.engine.entries import frames
from workbench.execution.arrays.samples import Sample
from workbench.execution.executor import Executor, executors
from workbench.execution.threads import start_thread
from workbench.modes import Array

PERIOD, _SCALAR_PERIOD = 0.2, 0.01
# A frame is followed by a pause this many times as long as what it has cost the program.
_REST = 20
_POLL_SECONDS = 0.02
# Then a frame is given up. Commuting tasks have no order, so an earlier one may be waiting for one
# that is held back. And a change of layout may fail.
_PATIENCE_SECONDS = 1.0
_CATCH_UP_SECONDS = 2.0


class Frame(NamedTuple):
    """A sample as it was between two calls. Its arrays have all the axes of the whole array."""

    position: int
    values: Array
    known: Array
    spoiled: Sequence[Box]
    failure: str
    # Whether some values are unknown because they are in a large file.
    is_partial: bool
    # Whether the next task replaces its values, and whether the program has come to rest.
    is_overwritten: bool = False
    is_at_rest: bool = False
    # For how long the runtime had been at work, since the array was first watched.
    seconds: float = 0.0


class Viewer(Protocol):
    """These are called on the thread that takes the frames."""

    @property
    def indices(self) -> Sequence[range]: ...

    def take(self, frame: Frame) -> None: ...

    def fail(self, error: Exception) -> None: ...

    def end(self) -> None:
        """The array has been given back."""


_takers: dict[Store, "_Taker"] = {}
_lock = threading.RLock()


def start_watching(store: Store, viewer: Viewer) -> None:
    """This keeps no handle, so the array is given back as it would be otherwise."""
    with _lock:
        executor = next((e for e in list(executors) if store.id in e.registry.stores), None)
        if executor is None or (store.root.given_back and store not in _takers):
            viewer.end()
            return
        taker = _takers.get(store) or _takers.setdefault(store, _Taker(executor, store))
        taker.samples = {viewer: Sample(executor, store, viewer.indices), **taker.samples}
        taker.hurry()


def stop_watching(viewer: Viewer) -> None:
    with _lock:
        for taker in list(_takers.values()):
            taker.samples = {key: each for key, each in taker.samples.items() if key is not viewer}


def catch_up(viewer: Viewer) -> None:
    """If no task is left, wait until the viewer has the present state."""
    for taker in list(_takers.values()):
        if viewer in taker.samples and not taker.state.pending:
            taker.hurry().wait(_CATCH_UP_SECONDS)


class _Taker:
    def __init__(self, executor: Executor, store: Store) -> None:
        self._executor, self._store, self.state = executor, store, executor.engine.state
        # It is replaced and never changed.
        self.samples: Mapping[Viewer, Sample] = {}
        # The latest frame of each, and those who wait for the next.
        self._latest: dict[Sample, Frame] = {}
        self._waiting: deque[Latch] = deque()
        self._lost = self._seconds = 0.0
        self._timed_at, self._ended = time.monotonic(), self.state.ended
        self._attached, self._promptly = contextlib.ExitStack(), contextlib.ExitStack()
        self._frame = self._attached.enter_context(self._frame_of(store))
        start_thread("frames", self._run)

    def _call(self, entry: Callable[..., int | None], *args: object) -> int:
        return self._executor.engine.bind(entry)(*args) or 0

    @contextlib.contextmanager
    def _frame_of(self, store: Store) -> Iterator[records.Frame]:
        self._call(frames.attach_frame, frame := records.Frame.new(root=store.root))
        try:
            yield frame
        finally:
            self._call(frames.detach_frame, frame)

    def hurry(self) -> Latch:
        """Have a frame taken at once. The latch is set when it has been."""
        self._waiting.append(done := Latch())
        self._call(frames.poke_frames)
        return done

    def _run(self) -> None:
        frame, rest, cost = self._frame, 0.0, 0.0
        try:
            while self._is_wanted():
                is_scalar = all(each.values.size == 1 for each in self.samples.values())
                self._sleep(rest)
                # Within an iteration a residual is 0, or a part of its sum.
                frame.awaits_overwrite = is_scalar
                ended = self.state.ended
                self._sleep(PERIOD * is_scalar)
                began, spent, self._lost = time.monotonic(), time.thread_time(), 0.0
                is_last, waiting = frame.is_last, len(self._waiting)
                # A quick device runs out of tasks between any two calls.
                is_idle = not self.state.pending and (waiting or ended == self.state.ended)
                with self._promptly:
                    self._promptly.enter_context(prompt_turns())
                    self._take(is_at_rest=bool(is_last or is_idle))
                for _ in range(waiting):
                    self._waiting.popleft().set()
                if is_last:
                    break
                # One dear frame, such as a first that compiles a kernel, says little of the next.
                earlier, cost = cost, max(time.thread_time() - spent, self._lost)
                left = (_SCALAR_PERIOD if is_scalar else PERIOD) - (time.monotonic() - began)
                rest = max(left, _REST * min(cost, earlier))
        finally:
            self._stop()

    def _is_wanted(self) -> bool:
        with _lock:
            if not self.samples or self.state.closed or self._store.given_back.is_set:
                self._stop()
            return _takers.get(self._store) is self

    def _stop(self) -> None:
        with _lock:
            self._attached.close()
            if _takers.get(self._store) is self:
                del _takers[self._store]
            viewers, self.samples = self.samples, {}
        for viewer in viewers:
            viewer.end()
        while self._waiting:
            self._waiting.popleft().set()

    def _sleep(self, seconds: float) -> None:
        frame, until = self._frame, time.monotonic() + seconds
        while True:
            events, left = self.state.frame_events, min(until - time.monotonic(), PERIOD)
            is_called = frame.is_last or frame.is_overwritten or self._waiting
            if left <= 0 or is_called or self.state.closed or not self.samples:
                return
            self._call(frames.wait_for_frames, events, math.ceil(left * 1e6))

    def _take(self, *, is_at_rest: bool) -> None:
        samples = self.samples
        try:
            taken = self._read(list(samples.values()))
        except Exception as error:  # Such as the loss of a device, which its tasks report.
            self._latest = {}
            for viewer in samples:
                viewer.fail(error)
            return
        finally:
            is_overwritten = bool(self._frame.is_overwritten)
            self._call(frames.end_frame, self._frame)
        self._latest, seconds = taken, self._time()
        for viewer, sample in samples.items() if taken else ():
            frame = taken[sample]._replace(is_overwritten=is_overwritten, is_at_rest=is_at_rest)
            viewer.take(frame._replace(seconds=seconds))

    def _time(self) -> float:
        before, self._timed_at = self._timed_at, time.monotonic()
        if self.state.pending or self.state.ended != self._ended:
            self._seconds += self._timed_at - before
        self._ended = self.state.ended
        return self._seconds

    def _read(self, samples: Sequence[Sample]) -> dict[Sample, Frame]:
        """Return nothing if the frame had to be given up."""
        own, executor = self._frame, self._executor
        since = min(
            (self._latest[s].position if s in self._latest else -1 for s in samples), default=0
        )
        for sample in samples:
            sample.spoiled = {}
        with contextlib.ExitStack() as stack:
            position = self._call(frames.begin_frame, own, 0)
            # While a reduction is under way, its private copies are a part of the value.
            shares = {stack.enter_context(self._frame_of(s)): s for s in self._shares(position)}
            position = max([position, *(self._call(frames.begin_frame, f, 0) for f in shares)])
            for frame in [own, *shares] if shares else ():
                self._call(frames.begin_frame, frame, position)
            wanted = {own: (since, samples)}
            parts: dict[Sample, list[tuple[np.ufunc, Sample]]] = {each: [] for each in samples}
            for frame, store in shares.items():
                if (share := store.share) and position < share.merged_at:
                    for sample in samples:
                        axes = [sample.indices[axis] for axis in share.axes]
                        rows = Sample(executor, store, [range(store.shape[0]), range(1), *axes])
                        parts[sample].append((share.combine, rows))
                    wanted[frame] = (-1, [parts[sample][-1][1] for sample in samples])
            if not self._read_pieces(position, wanted, [own, *shares]):
                return {}
        return {sample: self._develop(position, sample, parts[sample]) for sample in samples}

    def _shares(self, position: int) -> list[Store]:
        stores = list(self._executor.registry.stores.values()) if self._store.reductions else []
        return [
            store
            for store in stores
            if (share := store.share)
            and share.target == self._store.id
            and share.follows <= position < share.merged_at
        ]

    def _read_pieces(
        self,
        position: int,
        wanted: dict[records.Frame, tuple[int, Sequence[Sample]]],
        begun: Sequence[records.Frame],
    ) -> bool:
        state = self.state
        moved_at = started_at = time.monotonic()
        for frame in begun:
            if frame not in wanted:
                self._call(frames.end_frame, frame)
        while self.samples and not state.closed:
            events, began = state.frame_events, time.monotonic()
            is_submitting = 0 < state.statement <= position
            for frame in () if is_submitting else list(wanted):
                pages = [page.address for page in self._executor.log.unfinished_pages()]
                words = (ctypes.c_int64 * len(pages))(*pages)
                since, samples = wanted[frame]
                if not self._call(
                    frames.find_pieces, frame, since, ctypes.addressof(words), len(pages)
                ):
                    del wanted[frame]
                if frame.is_reading:
                    pieces = _found(frame)
                    for sample in samples if len(pieces) else ():
                        sample.update(pieces)
                    moved_at = time.monotonic()
                    self._lost += (moved_at - began) * self._idle_share()
                    self._call(frames.finish_reading, frame)
            if not wanted:
                return not state.closed
            is_in_the_way = any(frame.may_be_stuck for frame in wanted)
            is_in_the_way |= is_submitting and self._frame.is_last
            began = time.monotonic()
            if began - started_at > PERIOD:  # The tasks are long, and may want the GIL themselves.
                self._promptly.close()
            if not is_in_the_way:
                moved_at = began
            elif began - moved_at > _PATIENCE_SECONDS:
                break
            self._call(frames.wait_for_frames, events, int(_POLL_SECONDS * 1e6))
            self._lost += (time.monotonic() - began) * is_in_the_way * self._idle_share()
        return False

    def _idle_share(self) -> float:
        """Return how much of the machine may have nothing to do because tasks are held back."""
        holding, workers = self.state.frames_holding, max(self._executor.cpus, 1)
        return max(1 - (self.state.active - holding) / workers, 0) if holding else 0

    def _develop(
        self, position: int, sample: Sample, shares: Sequence[tuple[np.ufunc, Sample]]
    ) -> Frame:
        earlier, spoiled = self._latest.get(sample), dict(sample.spoiled)
        if earlier and earlier.position == position and not (spoiled or shares):
            return earlier
        values, known = sample.values.copy(), sample.known.copy()
        for combine, rows in shares:
            for row, is_started in zip(rows.values, rows.known, strict=True):
                with np.errstate(all="ignore"):
                    combine(values, row.reshape(values.shape), out=values, where=is_started.all())
            for cause in rows.spoiled:
                spoiled[cause], known[...] = [whole(values.shape)], False
        boxes = coalesce({box for each in spoiled.values() for box in each})
        failure = self._executor.failures.peek(min(spoiled)) if spoiled else ""
        return Frame(position, values, known, boxes, failure, sample.is_partial)


def _found(frame: records.Frame) -> Array:
    words = (ctypes.c_int64 * frame.found.size).from_address(frame.found.data)
    return np.array(words if len(words) else [], np.int64).reshape(-1, 3 + 2 * frame.root.ndim)

"""A runtime's streams on a CUDA device, and the events that order and time their operations."""

import ctypes
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import cupy
from cupy.cuda import runtime

from workbench.clock import now
from workbench.core.model import Lane
from workbench.drivers import libcuda
from workbench.drivers.libcuda import Context, check
from workbench.drivers.stream_choice import STREAMS_BY_URGENCY, StreamChoice

# Times between events are single-precision, so they are measured from a recent one.
_ANCHOR_LIFE_NS = 2 * 10**9
_POLL_SECONDS = 50e-6


class Stream:
    __slots__ = ("cupy", "last", "ptr", "urgency")

    def __init__(self, urgency: int) -> None:
        self.urgency = urgency
        # To CUDA the lower number is the more urgent.
        self.cupy = cupy.cuda.Stream(non_blocking=True, priority=-urgency)
        self.ptr: int = self.cupy.ptr
        self.last: Timer | None = None


# Libraries keep handles and workspaces by stream, so those of a closed runtime serve the next.
_unused: defaultdict[tuple[Context, int], list[Stream]] = defaultdict(list)


class Timer:
    """A fence on a pair of events."""

    __slots__ = ("_streams", "end", "keep", "rest", "start", "stream")
    stream: Stream

    def __init__(self, streams: "Streams") -> None:
        self._streams = streams
        self.start, self.end = runtime.eventCreate(), runtime.eventCreate()
        self.keep: object = None
        # What is left for the host to do once the device has done.
        self.rest: Callable[[], None] | None = None

    def poll(self) -> tuple[int, int] | None:
        status = self._streams.calls.query(self.end)
        if status == libcuda.NOT_READY:
            return None
        check(status)
        return self._streams.retire(self)


class Streams:
    """`begin`, `end` and `hold_back` need the device's context to be current."""

    def __init__(self, context: Context) -> None:
        self.calls, self._context = libcuda.library(), context
        self.all: list[Stream] = []
        self._timers: list[Timer] = []
        self._spare_timers: list[Timer] = []
        self._last_in_turn: Timer | None = None
        # A launcher that looks at its kernel's results polls beside the dispatcher.
        self._milliseconds, self._timing = ctypes.c_float(), threading.Lock()
        with context:
            levels = [
                [self._take(urgency) for _ in range(count)]
                for urgency, count in enumerate(STREAMS_BY_URGENCY)
            ]
            self._choice = StreamChoice(levels)
            self.current = {lane: self._take(0) for lane in (Lane.COPIES_IN, Lane.COPIES_OUT)}
            self.current[Lane.KERNELS] = levels[0][0]
            # One for what is in no order with the lanes, and one that never has a backlog.
            self.side, self.idle = self._take(0), self._take(0)
            self._anchor = cupy.cuda.Event()
            self._set_anchor()
        self._awaited: dict[Lane, Sequence[Timer]] = dict.fromkeys(Lane, ())

    def _take(self, urgency: int) -> Stream:
        try:
            stream = _unused[self._context, urgency].pop()
        except IndexError:
            stream = Stream(urgency)
        self.all.append(stream)
        return stream

    def set_aside(self, timers: int) -> tuple[int, list[int]]:
        """Return a most urgent stream, and two events for each timer, which no lane will use."""
        with self._context:
            own = [Timer(self) for _ in range(timers)]
            self._timers += own
            stream = self._take(len(STREAMS_BY_URGENCY) - 1)
        return stream.ptr, [event for timer in own for event in (timer.start, timer.end)]

    def follow(self, lane: Lane, timers: Sequence[Timer], priority: int) -> None:
        if lane is Lane.KERNELS:
            self.current[lane] = self._choice.choose(timers, priority)
        stream = self.current[lane]
        # A timer may be retired and used again meanwhile. That costs a needless wait at worst.
        self._awaited[lane] = [timer for timer in timers if timer.stream is not stream]

    def hold_back(self, lane: Lane) -> None:
        """Wait on the host for what `lane` follows, before a call that would spin in CUDA."""
        for timer in self._awaited[lane]:
            while self.calls.query(timer.end) == libcuda.NOT_READY:
                time.sleep(_POLL_SECONDS)
        self._awaited[lane] = ()

    def begin(self, lane: Lane, *, in_turn: bool = False) -> Timer:
        """Return a timer that starts once all that `lane` follows has ended.

        One that is `in_turn` also follows the last such.
        """
        stream = self.current[lane]
        if in_turn and (last := self._last_in_turn):
            check(self.calls.wait(stream.ptr, last.end, 0))
        for earlier in self._awaited[lane]:
            check(self.calls.wait(stream.ptr, earlier.end, 0))
        self._awaited[lane] = ()
        try:
            timer = self._spare_timers.pop()
        except IndexError:
            self._timers.append(timer := Timer(self))
        timer.stream = stream
        if in_turn:
            self._last_in_turn = timer
        check(self.calls.record(timer.start, stream.ptr))
        return timer

    def end(self, timer: Timer) -> Timer:
        check(self.calls.record(timer.end, timer.stream.ptr))
        timer.stream.last = timer
        return timer

    def retire(self, timer: Timer) -> tuple[int, int]:
        """Return the times of an operation that has ended, and take back its events."""
        with self._timing:
            if now() - self._anchor_time > _ANCHOR_LIFE_NS:
                with self._context:
                    self._set_anchor()
            start = self._anchor_time + self._nanoseconds(self._anchor.ptr, timer.start)
            length = self._nanoseconds(timer.start, timer.end)
        if timer.stream.last is timer:
            timer.stream.last = None
        rest, timer.rest, timer.keep = timer.rest, None, None
        self._spare_timers.append(timer)
        if rest:
            with self._context, self.side.cupy:
                rest()
        return start, start + length

    def _set_anchor(self) -> None:
        self._anchor.record(self.idle.cupy)
        self._anchor.synchronize()
        self._anchor_time = now()

    def _nanoseconds(self, first_event: int, second_event: int) -> int:
        check(self.calls.elapsed(ctypes.addressof(self._milliseconds), first_event, second_event))
        return int(self._milliseconds.value * 1e6)

    def free_temporaries(self) -> None:
        """`cupy` variants take their temporaries from CuPy's own pool, which goes by stream."""
        with self._context:
            for stream in self.all:
                cupy.get_default_memory_pool().free_all_blocks(stream.cupy)

    def drain(self) -> None:
        with self._context:
            for stream in self.all:
                stream.cupy.synchronize()

    def close(self) -> None:
        self.free_temporaries()
        with self._context:
            while self._timers:
                timer = self._timers.pop()
                runtime.eventDestroy(timer.start)
                runtime.eventDestroy(timer.end)
        while self.all:
            stream = self.all.pop()
            stream.last = None
            _unused[self._context, stream.urgency].append(stream)

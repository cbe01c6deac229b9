"""A runtime's streams on a CUDA device, and the events that order and time their operations."""

import ctypes
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import cupy
from cupy.cuda import runtime

from workbench.basics.clock import now
from workbench.devices.base import SCRATCH_BYTES
from workbench.devices.cuda import libcuda
from workbench.devices.cuda.libcuda import Context, check
from workbench.engine.constants import Lane

# Times between events are single-precision, so they are measured from a recent one.
_ANCHOR_LIFE_NS = 2 * 10**9
_POLL_SECONDS = 50e-6
# Ordinary, urgent and most urgent streams for long kernels. CUDA has 8 queues, and copies need two.
_URGENCIES = (0, 0, 0, 1, 1, 2)


class Stream:
    __slots__ = ("_scratch", "cupy", "ptr", "urgency")

    def __init__(self, urgency: int) -> None:
        self.urgency = urgency
        # To CUDA the lower number is the more urgent.
        self.cupy = cupy.cuda.Stream(non_blocking=True, priority=-urgency)
        self.ptr: int = self.cupy.ptr
        self._scratch = 0

    def scratch(self) -> int:
        """Return the address of its own few words. Its device must be current."""
        self._scratch = self._scratch or runtime.malloc(SCRATCH_BYTES)
        return self._scratch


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
        # Those of the GPUs that the engine lets copy into this one's memory.
        self.peers: list[Streams] = []
        self._timers: list[Timer] = []
        self._spare_timers: list[Timer] = []
        self._in_turn: Stream | None = None
        self.times_calls = True
        # A launcher that looks at its kernel's results polls beside the runtime.
        self._milliseconds, self._timing = ctypes.c_float(), threading.Lock()
        with context:
            self.current = {lane: self._take(0) for lane in Lane}
            # One for what is in no order with the lanes, and one that never has a backlog.
            self.side, self.idle = self._take(0), self._take(0)
            self._anchor, self._turn = cupy.cuda.Event(), cupy.cuda.Event(disable_timing=True)
            self._set_anchor()
        self._awaited: dict[Lane, Sequence[Timer]] = dict.fromkeys(Lane, ())

    def _take(self, urgency: int) -> Stream:
        try:
            stream = _unused[self._context, urgency].pop()
        except IndexError:
            stream = Stream(urgency)
        self.all.append(stream)
        return stream

    def for_port(self) -> list[tuple[Stream, int]]:
        """Return the streams of a port, each with its urgency there."""
        with self._context:
            main = self._take(_URGENCIES[-1]), _URGENCIES[-1] + 1
            copies = [(self._take(0), -1), (self._take(0), -1)]
            return [main, *copies, *((self._take(urgency), urgency) for urgency in _URGENCIES)]

    def wait_for(self, event: int) -> None:
        """Make all later work that can reach this GPU's memory follow an event."""
        for streams in (self, *self.peers):
            with streams._context:
                for stream in streams.all:
                    if stream is not streams.idle:
                        check(self.calls.wait(stream.ptr, event, 0))

    def follow(self, lane: Lane, timers: Sequence[Timer]) -> None:
        stream = self.current[lane]
        # A timer may be retired and used again meanwhile. That costs a needless wait at worst.
        self._awaited[lane] = [timer for timer in timers if timer.stream is not stream]

    def hold_back(self, lane: Lane) -> None:
        """Wait on the host for what `lane` follows, before a call that would spin in CUDA."""
        for timer in self._awaited[lane]:
            while self.calls.query(timer.end) == libcuda.NOT_READY:
                time.sleep(_POLL_SECONDS)
        self._awaited[lane] = ()

    def take_turn(self) -> None:
        """Have the next kernel follow the last that took a turn."""
        last, self._in_turn = self._in_turn, self.current[Lane.KERNELS]
        if last and last is not self._in_turn:
            self._turn.record(last.cupy)
            check(self.calls.wait(self._in_turn.ptr, self._turn.ptr, 0))

    def begin(self, lane: Lane) -> Timer:
        """Return a timer that starts once all that `lane` follows has ended."""
        stream = self.current[lane]
        for earlier in self._awaited[lane]:
            check(self.calls.wait(stream.ptr, earlier.end, 0))
        self._awaited[lane] = ()
        try:
            timer = self._spare_timers.pop()
        except IndexError:
            self._timers.append(timer := Timer(self))
        timer.stream = stream
        check(self.calls.record(timer.start, stream.ptr))
        return timer

    def end(self, timer: Timer) -> Timer:
        check(self.calls.record(timer.end, timer.stream.ptr))
        return timer

    def retire(self, timer: Timer) -> tuple[int, int]:
        """Return the times of an operation that has ended, and take back its events."""
        with self._timing:
            if now() - self._anchor_time > _ANCHOR_LIFE_NS:
                with self._context:
                    self._set_anchor()
            start = self._anchor_time + self._nanoseconds(self._anchor.ptr, timer.start)
            length = self._nanoseconds(timer.start, timer.end)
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
        self.peers.clear()
        self.free_temporaries()
        with self._context:
            while self._timers:
                timer = self._timers.pop()
                runtime.eventDestroy(timer.start)
                runtime.eventDestroy(timer.end)
        while self.all:
            stream = self.all.pop()
            _unused[self._context, stream.urgency].append(stream)

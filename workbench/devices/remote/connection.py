"""The notebook's connection to one worker. Its fences end or fail, whatever becomes of that."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from distributed.comm import Comm

from workbench.basics.boxes import Box, slices
from workbench.basics.clock import now
from workbench.basics.values import destination
from workbench.devices.remote import exceptions, messages, returned
from workbench.devices.remote.code import Code
from workbench.devices.remote.copying import Channel, DataLink, Unreachable, as_bytes, fill
from workbench.devices.remote.messages import SMALL_BYTES, Action, Done, Offer, Request, Span
from workbench.devices.remote.wire import Dialler, Loop, Outbox, Tasks, receive
from workbench.errors import NodeLostError
from workbench.modes import Array

# The most by which two machines' clocks drift apart, per second.
_DRIFT = 1e-4


class RemoteFence:
    def __init__(self, number: int, after: Sequence["RemoteFence"]) -> None:
        self.id, self.after, self.issued, self.worker = number, after, now(), 0
        self.times: tuple[int, int] | None = None
        self.error: Exception | None = None
        # The two ends of a copy that the notebook takes part in.
        self.array: Array | None = None
        self.span: Span | None = None
        self.writes_host = self.is_awaited = False
        self.answer: Any = None
        self.value = destination.get()
        self.on_end: Callable[[], object] | None = None

    def poll(self) -> tuple[int, int] | None:
        if self.error:
            raise self.error
        return self.times


class Connection:
    """Its coroutines run on the cluster's loop, and the rest may be called from any thread."""

    def __init__(
        self,
        name: str,
        address: str,
        dialler: Dialler,
        loop: Loop,
        peer: Callable[[str], "Connection"],
        on_change: Callable[["Connection"], None],
    ) -> None:
        """`on_change` is called when the worker says that it is leaving, and when it is lost."""
        self.name, self.address, self.is_leaving = name, address, False
        self._dialler, self._loop, self._peer, self._on_change = dialler, loop, peer, on_change
        self._outbox, self._tasks, self._link = Outbox(loop), Tasks(), DataLink(dialler, address)
        self.tell, self.flush = self._outbox.add, self._outbox.flush
        self._comm: Comm | None = None
        self._numbers, self._lock = itertools.count(1), threading.Lock()
        self._fences: dict[int, RemoteFence] = {}
        self._defined: set[str] = set()
        # What turns the worker's times into ours, and when that was last known.
        self._offset, self._heard = 0, 0
        # The names of its nodes that are in use, and whom to tell that fences have ended.
        self.nodes: list[str] = []
        self.wake: Callable[[], object] = lambda: None
        # Why it can no longer be used.
        self.loss: str | None = None
        self._is_closing, self._has_ended = False, asyncio.Event()

    async def open(self) -> list[Offer]:
        self._comm = await self._dialler.dial(self.address, "commands")
        offers: list[Offer] = await receive(self._comm)
        self._tasks.start(self._talk(self._comm))
        self._tasks.start(self._listen(self._comm))
        return offers

    def define(self, code: Code) -> None:
        if code.key not in self._defined:
            self.tell(code)
            self._defined.add(code.key)

    def start(
        self, action: Action, after: Sequence[RemoteFence] = (), inputs: Sequence[int] = ()
    ) -> RemoteFence:
        return self._start(RemoteFence(next(self._numbers), after), action, inputs)

    def _start(self, fence: RemoteFence, action: Action, inputs: Sequence[int]) -> RemoteFence:
        with self._lock:
            if self.loss:
                raise self.error()
            self._fences[fence.id] = fence
        for other in fence.after:
            other.is_awaited = True
        self.tell(messages.Start(fence.id, [other.id for other in fence.after], inputs, action))
        return fence

    def start_copy(
        self,
        array: Array,
        span: Span,
        writes_host: bool,
        after: Sequence[RemoteFence] = (),
        inputs: Sequence[int] = (),
    ) -> RemoteFence:
        """Copy between the host and the worker."""
        fence = RemoteFence(next(self._numbers), after)
        fence.array, fence.span, fence.writes_host = array, span, writes_host
        pending = [other for other in after if other.times is None]
        if span.nbytes <= SMALL_BYTES and writes_host:
            return self._start(fence, Request(span), inputs)
        # An earlier copy may have yet to bring the host what is to be sent.
        if span.nbytes <= SMALL_BYTES and not any(other.writes_host for other in pending):
            return self._start(fence, Request(span, bytes(as_bytes(array))), inputs)
        self._start(fence, messages.Hold(announce=bool(pending)), inputs if pending else ())
        if not pending:
            self._loop.soon(partial(self._begin_copy, fence.id))
        return fence

    def wait(self, fence: RemoteFence) -> None:
        ended = threading.Event()
        fence.on_end = ended.set
        self.flush()
        while fence.poll() is None:
            ended.wait()

    def ask(self, action: Action) -> Any:
        """Have something done, wait for that, and return its answer."""
        self.wait(fence := self.start(action))
        return fence.answer

    def error(self) -> NodeLostError:
        return NodeLostError(
            f"The Dask worker {self.name} at {self.address} is lost: {self.loss}.", self.nodes
        )

    async def _talk(self, comm: Comm) -> None:
        try:
            await self._outbox.serve(comm)
        except Exception as error:
            self._drop(f"it cannot be told what to do ({error})")

    async def _listen(self, comm: Comm) -> None:
        try:
            while True:
                sent, reports = await receive(comm)
                self._set_clock(sent)
                for report in reports:
                    if type(report) is Done:
                        self._take(report)
                    elif type(report) is messages.Leaving:
                        self.is_leaving = True
                        self._on_change(self)
                    else:
                        self._begin_copy(report.id)
                self._loop.once_idle(self.wake)
        except OSError:
            self._drop("its connection has closed")
        except Exception as error:
            self._drop(f"what it says makes no sense ({error!r})")

    def _set_clock(self, sent: int) -> None:
        """Go by the quickest message. Its times are then late, but never in our future."""
        heard = now()
        drifted = self._offset + int((heard - self._heard) * _DRIFT)
        self._offset = min(heard - sent, drifted) if self._heard else heard - sent
        self._heard = heard

    def _take(self, done: Done) -> None:
        fence, start, end = self._fences[done.id], done.start, done.end + self._offset
        error = done.error and exceptions.unpack(done.error)
        if fence.array is not None and done.data is not None:
            fill(fence.array, done.data)
        elif fence.value and done.data is not None:
            try:
                fence.value.put(returned.unpack(done.data))
            except Exception as failure:
                error = failure
        else:
            fence.answer = done.data
        fence.worker = done.worker
        # A small copy spends its time on the way, and not on the worker.
        self._end(fence, start + self._offset if fence.array is None else 0, end, error)

    def _end(self, fence: RemoteFence, start: int, end: int, error: Exception | None) -> None:
        if isinstance(error, Unreachable):
            error = self._blame(error)
        start = max(start, fence.issued, *(other.times[1] for other in fence.after if other.times))
        fence.after, fence.array, fence.value = (), None, None
        fence.error = error
        fence.times = start, max(start, end)
        del self._fences[fence.id]
        if fence.on_end:
            fence.on_end()

    def _blame(self, error: Unreachable) -> NodeLostError:
        """A worker that its peers cannot reach is of no more use than a dead one."""
        peer = self._peer(error.address)
        peer._drop(f"{self.name} cannot reach it ({error.reason})")
        return peer.error()

    def _begin_copy(self, operation: int) -> None:
        if fence := self._fences.get(operation):
            self._tasks.start(self._copy(fence))

    async def _copy(self, fence: RemoteFence) -> None:
        array, span, start, error = fence.array, fence.span, 0, None
        assert array is not None and span is not None

        async def move(channel: Channel, box: Box) -> None:
            if fence.writes_host:
                fill(array[slices(box)], await channel.ask(Request(span.part(box))))
            else:
                await channel.ask(Request(span.part(box), as_bytes(array[slices(box)])))

        try:
            start = await self._link.copy(span, move)
        except Unreachable as failure:
            self._drop(f"a copy was cut off ({failure.reason})")
            return
        except Exception as failure:
            error = failure
        self.tell(messages.Release(fence.id, error is not None))
        if fence.is_awaited:  # Or else it goes with the next commands.
            self.flush()
        self._end(fence, start, now(), error)
        self._loop.once_idle(self.wake)

    def lose(self, reason: str) -> None:
        """Give the worker up, as when Dask's scheduler has."""
        self._loop.soon(partial(self._drop, reason))

    def _drop(self, reason: str) -> None:
        with self._lock:
            if self.loss:
                return
            self.loss = reason
        # No copy may touch the host once its fence has failed.
        self._tasks.cancel()
        self._link.close()
        if self._comm:
            self._comm.abort()
        if not self._is_closing:
            self._on_change(self)
        for fence in list(self._fences.values()):
            self._end(fence, now(), now(), self.error())
        self._has_ended.set()
        self.wake()

    async def close(self, patience: float) -> None:
        """Return once the worker has freed everything, or has had the time to."""
        self._is_closing = True
        if self._comm:
            self.tell(messages.Close())
            self.flush()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_ended.wait(), patience)
        self._drop("its runtime has let it go")

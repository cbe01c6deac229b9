"""What a worker does for one runtime. It all ends with that runtime's connection."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from distributed import Worker
from distributed.comm import Comm

from workbench.basics.boxes import Box
from workbench.basics.clock import now
from workbench.devices.base import Device
from workbench.devices.launch_limits import UNKNOWN
from workbench.devices.remote import messages, offers, raising
from workbench.devices.remote.agenda import Agenda
from workbench.devices.remote.code import Code
from workbench.devices.remote.copying import Channel, Link, Reply, Unreachable, parts_of
from workbench.devices.remote.messages import SMALL_BYTES, Command, Done, Run, Send, Span, Start
from workbench.devices.remote.stations import DeviceStation, Station
from workbench.devices.remote.wire import Dialler, Loop, Outbox, Tasks, receive, send
from workbench.devices.trial import problem_of

# How long the handler waits for a notebook that may have died since it asked for one.
_PATIENCE_SECONDS = 120
_GATHERING_SECONDS = 0.003
_SKIPPED = raising.pack(RuntimeError("Its input was not computed."))


def attach(handler: str, dask_worker: Worker) -> None:
    """Let one runtime connect to this worker. It runs on the worker's event loop."""
    Session(handler, dask_worker)


class Session:
    def __init__(self, handler: str, worker: Worker) -> None:
        self._worker = worker
        self._dialler = Dialler(handler, worker.connection_args, worker.address)
        self._loop, self._tasks = Loop(asyncio.get_running_loop()), Tasks()
        self._outbox, self._agenda = Outbox(self._loop), Agenda(self._begin, self._skip)
        self._stations: dict[int, Station] = {}
        self._offered: list[tuple[messages.Offer, Device | None]] = []
        self._codes: dict[str, bytes] = {}
        # By the other worker's address: our link to it, and the copies that are on that.
        self._links: dict[str, Link] = {}
        self._sending: dict[str, set[int]] = {}
        self._gone: set[str] = set()
        self._is_closed, self._has_closed = False, asyncio.Event()
        # The connections for data that others have made, and who they are.
        self._callers: dict[Comm, str] = {}
        worker.handlers[handler] = self.answer
        self._expiry = self._loop.loop.call_later(_PATIENCE_SECONDS, self._detach)

    def _detach(self) -> None:
        self._worker.handlers.pop(self._dialler.handler, None)
        self._worker.plugins.pop(self._dialler.handler, None)

    async def teardown(self, worker: Worker) -> None:
        """As a plugin, the session holds up a worker that is closing."""
        self._outbox.add(messages.Leaving())
        self._outbox.flush()
        await self._has_closed.wait()

    async def answer(self, comm: Comm, role: str, caller: str) -> None:
        comm.allow_offload = False
        try:
            with contextlib.suppress(OSError):
                await (self._serve_data(comm, caller) if role == "data" else self._serve(comm))
        finally:
            comm.abort()

    async def _serve(self, comm: Comm) -> None:
        self._expiry.cancel()
        self._worker.plugins[self._dialler.handler] = self
        try:
            self._offered = await asyncio.to_thread(offers.find, self._worker)
            await send(comm, [offer for offer, _ in self._offered])
            self._tasks.start(self._report(comm))
            while True:
                for command in await receive(comm):
                    if isinstance(command, messages.Close):
                        return
                    self._obey(command)
        finally:
            try:
                await self._close()
            finally:
                self._has_closed.set()

    def _open(self, index: int, limit: int | None) -> None:
        offer, device = self._offered[index]
        self._stations[index] = (
            DeviceStation(device, limit, self._codes)
            if device
            else Station(offer.workers, limit, self._codes)
        )

    async def _report(self, comm: Comm) -> None:
        with contextlib.suppress(OSError):
            await self._outbox.serve(comm, lambda reports: (now(), reports))

    async def _close(self) -> None:
        self._is_closed = True
        self._detach()
        self._tasks.cancel()
        for link in self._links.values():
            link.close()
        for comm in list(self._callers):
            comm.abort()
        for station in list(self._stations.values()):
            await asyncio.to_thread(station.close)
        self._codes.clear()

    def _obey(self, command: Command) -> None:
        match command:
            case Start():
                self._agenda.add(command)
            case messages.Free(block):
                self._stations[block.station].free(block)
            case messages.Release(operation, failed):
                self._agenda.end(operation, failed=failed)
            case Code(key, pickled):
                self._codes[key] = pickled
            case messages.Forget(address):
                self._forget(address)
            case messages.Meet(address):
                self._gone.discard(address)

    def _forget(self, address: str) -> None:
        self._gone.add(address)
        # What it has sent so far must not land on what comes to take its place.
        for comm in [comm for comm, caller in self._callers.items() if caller == address]:
            del self._callers[comm]
            comm.abort()
        if link := self._links.pop(address, None):
            link.close()
        for operation in self._sending.pop(address, ()):
            self._end(_cut_off(operation, address))

    def _begin(self, command: Start) -> None:
        """Start an operation that waits for no other. This may be on any thread."""
        operation, action = command.id, command.action
        if self._is_closed:
            return
        match action:
            case Run():
                station = self._stations[action.station]
                station.put(action.priority, partial(self._work, station, operation, action))
            case Send(source, target) if source.block[2:] == target.block[2:]:
                station = self._station(source)
                station.put(float("inf"), partial(self._work, station, operation, action))
            case messages.Hold(announce):
                if announce:
                    self._outbox.add(messages.Ready(operation))
                    self._outbox.flush()
            case _:
                self._loop.soon(partial(self._begin_on_loop, operation, action))

    def _skip(self, command: Start) -> None:
        self._outbox.add(Done(command.id, now(), now(), error=_SKIPPED))
        self._outbox.flush()

    def _work(self, station: Station, operation: int, action: Run | Send, worker: int) -> None:
        start = now()
        try:
            times = station.run(action) if isinstance(action, Run) else station.move(*action)
            done = Done(operation, *times, worker)
        except BaseException as error:
            done = Done(operation, start, now(), worker, error=raising.pack(error))
        self._outbox.add(done)
        # A worker that has more to do will soon have more to say.
        if self._agenda.end(operation, failed=done.error is not None) or station.has_backlog():
            self._outbox.flush_within(_GATHERING_SECONDS)
        else:
            self._outbox.flush()

    def _end(self, done: Done) -> None:
        self._outbox.add(done)
        self._agenda.end(done.id, failed=done.error is not None)
        # A result often goes to several workers at once.
        if any(self._sending.values()):
            self._outbox.flush_within(_GATHERING_SECONDS)
        else:
            self._outbox.flush()

    def _begin_on_loop(self, operation: int, action: messages.Action) -> None:
        if self._is_closed:
            return
        if not isinstance(action, Send):
            self._tasks.start(self._carry_out(operation, action))
        elif (address := action.target.block.address) in self._gone:
            self._end(_cut_off(operation, address))
        else:
            if address not in self._links:
                self._links[address], self._sending[address] = Link(self._dialler, address), set()
            self._sending[address].add(operation)
            self._links[address].tasks.start(self._carry_out(operation, action))

    async def _carry_out(self, operation: int, action: messages.Action) -> None:
        data: Any = None
        start, failure = now(), None
        try:
            match action:
                case messages.Request(source, None):
                    data = bytes(await self._station(source).read(source))
                case messages.Request(target, given):
                    await self._station(target).write(target, given)
                case Send(source, target):
                    start = await self._send(source, target) or start
                case messages.Measure(station):
                    device = self._offered[station][1]
                    data = await asyncio.to_thread(offers.free_bytes, self._worker, device)
                case messages.Try(station):
                    device = self._offered[station][1]
                    data = device and await asyncio.to_thread(problem_of, device)
                case messages.Open(station, limit):
                    await asyncio.to_thread(self._open, station, limit)
                case messages.Build(station, key):
                    runner = await asyncio.to_thread(self._stations[station].runner, key)
                    data = getattr(runner, "limits", UNKNOWN)
        except Exception as error:
            failure = raising.pack(error)
        if isinstance(action, Send):
            self._sending[action.target.block.address].discard(operation)
        self._end(Done(operation, start, now(), 0, data, failure))

    def _station(self, span: Span) -> Station:
        return self._stations[span.block.station]

    async def _send(self, source: Span, target: Span) -> int | None:
        """Copy to another node. Return when that began, if it had to wait its turn."""
        read, link = self._station(source).read, self._links[target.block.address]

        async def move(channel: Channel, box: Box) -> None:
            await channel.ask(messages.Request(target.part(box), await read(source.part(box))))

        if target.block.address == source.block.address:
            for box in parts_of(source):
                await self._station(target).write(target.part(box), await read(source.part(box)))
        elif source.nbytes <= SMALL_BYTES:
            await link.write_small(target, bytes(await read(source)))
        else:
            return await link.copy(source, move)
        return None

    async def _serve_data(self, comm: Comm, caller: str) -> None:
        self._callers[comm] = caller
        try:
            while caller not in self._gone:
                requests = await receive(comm)
                if comm in self._callers:
                    await send(comm, [await self._reply(request) for request in requests])
        finally:
            self._callers.pop(comm, None)

    async def _reply(self, request: messages.Request) -> Reply:
        try:
            station = self._station(request.span)
            if request.data is None:
                return Reply(await station.read(request.span))
            await station.write(request.span, request.data)
        except Exception as error:
            return Reply(error=raising.pack(error))
        return Reply()


def _cut_off(operation: int, address: str) -> Done:
    return Done(operation, now(), now(), error=raising.pack(Unreachable(address, "it is gone")))

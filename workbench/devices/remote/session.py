"""What a worker does for one runtime. It all ends with that runtime's connection."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from distributed import Worker
from distributed.comm import Comm

from workbench.basics.boxes import Box
from workbench.basics.clock import now
from workbench.basics.values import Value, destination
from workbench.devices.base import Device
from workbench.devices.launch_limits import UNKNOWN
from workbench.devices.remote import exceptions, messages, offers, returned
from workbench.devices.remote.code import Code
from workbench.devices.remote.copying import Channel, DataLink, Reply, Unreachable, parts_of
from workbench.devices.remote.messages import SMALL_BYTES, Command, Done, Run, Send, Span, Start
from workbench.devices.remote.pending import PendingOperations
from workbench.devices.remote.wire import Dialler, Loop, Outbox, Tasks, receive, send
from workbench.devices.remote.worker_nodes import DeviceNode, WorkerNode
from workbench.devices.trial import problem_of

# How long the handler waits for a notebook that may have died since it asked for one.
_PATIENCE_SECONDS = 120
_GATHERING_SECONDS = 0.003
_SKIPPED = exceptions.pack(RuntimeError("Its input was not computed."))


def attach(handler: str, dask_worker: Worker) -> None:
    """Let one runtime connect to this worker. It runs on the worker's event loop."""
    Session(handler, dask_worker)


class Session:
    def __init__(self, handler: str, worker: Worker) -> None:
        self._worker = worker
        self._dialler = Dialler(handler, worker.connection_args, worker.address)
        self._loop, self._tasks = Loop(asyncio.get_running_loop()), Tasks()
        self._outbox, self._pending = Outbox(self._loop), PendingOperations(self._begin, self._skip)
        self._nodes: dict[int, WorkerNode] = {}
        self._offered: list[tuple[messages.Offer, Device | None]] = []
        self._codes: dict[str, bytes] = {}
        # By the other worker's address: our link to it, and the copies that are on that.
        self._links: dict[str, DataLink] = {}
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
        self._nodes[index] = (
            DeviceNode(device, limit, self._codes)
            if device
            else WorkerNode(offer.workers, limit, self._codes)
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
        for node in list(self._nodes.values()):
            await asyncio.to_thread(node.close)
        self._codes.clear()

    def _obey(self, command: Command) -> None:
        match command:
            case Start():
                self._pending.add(command)
            case messages.Free(block):
                self._nodes[block.node].free(block)
            case messages.Release(operation, failed):
                self._pending.end(operation, failed=failed)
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
                node = self._nodes[action.node]
                node.put(action.priority, partial(self._work, node, operation, action))
            case Send(source, target) if source.block[2:] == target.block[2:]:
                node = self._node(source)
                node.put(float("inf"), partial(self._work, node, operation, action))
            case messages.Hold(announce):
                if announce:
                    self._outbox.add(messages.Ready(operation))
                    self._outbox.flush()
            case _:
                self._loop.soon(partial(self._begin_on_loop, operation, action))

    def _skip(self, command: Start) -> None:
        self._outbox.add(Done(command.id, now(), now(), error=_SKIPPED))
        self._outbox.flush()

    def _work(self, node: WorkerNode, operation: int, action: Run | Send, worker: int) -> None:
        start, token = now(), destination.set(value := Value())
        try:
            times = node.run(action) if isinstance(action, Run) else node.move(*action)
            done = Done(operation, *times, worker, returned.pack(value.content))
        except BaseException as error:
            done = Done(operation, start, now(), worker, error=exceptions.pack(error))
        destination.reset(token)
        self._outbox.add(done)
        # A worker that has more to do will soon have more to say.
        if self._pending.end(operation, failed=done.error is not None) or node.has_backlog():
            self._outbox.flush_within(_GATHERING_SECONDS)
        else:
            self._outbox.flush()

    def _end(self, done: Done) -> None:
        self._outbox.add(done)
        self._pending.end(done.id, failed=done.error is not None)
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
                self._links[address] = DataLink(self._dialler, address)
            self._sending.setdefault(address, set()).add(operation)
            self._links[address].tasks.start(self._carry_out(operation, action))

    async def _carry_out(self, operation: int, action: messages.Action) -> None:
        data: Any = None
        start, failure = now(), None
        try:
            match action:
                case messages.Request(source, None):
                    data = bytes(await self._node(source).read(source))
                case messages.Request(target, given):
                    await self._node(target).write(target, given)
                case Send(source, target):
                    start = await self._send(source, target) or start
                case messages.Measure(node):
                    device = self._offered[node][1]
                    data = await asyncio.to_thread(offers.free_bytes, self._worker, device)
                case messages.Try(node):
                    device = self._offered[node][1]
                    data = device and await asyncio.to_thread(problem_of, device)
                case messages.Open(node, limit):
                    await asyncio.to_thread(self._open, node, limit)
                case messages.Build(node, key):
                    runner = await asyncio.to_thread(self._nodes[node].runner, key)
                    data = getattr(runner, "limits", UNKNOWN)
        except Exception as error:
            failure = exceptions.pack(error)
        if isinstance(action, Send):
            self._sending[action.target.block.address].discard(operation)
        self._end(Done(operation, start, now(), 0, data, failure))

    def _node(self, span: Span) -> WorkerNode:
        return self._nodes[span.block.node]

    async def _send(self, source: Span, target: Span) -> int | None:
        """Copy to another node. Return when that began, if it had to wait its turn."""
        read, link = self._node(source).read, self._links[target.block.address]

        async def move(channel: Channel, box: Box) -> None:
            await channel.ask(messages.Request(target.part(box), await read(source.part(box))))

        if target.block.address == source.block.address:
            for box in parts_of(source):
                await self._node(target).write(target.part(box), await read(source.part(box)))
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
            node = self._node(request.span)
            if request.data is None:
                return Reply(await node.read(request.span))
            await node.write(request.span, request.data)
        except Exception as error:
            return Reply(error=exceptions.pack(error))
        return Reply()


def _cut_off(operation: int, address: str) -> Done:
    return Done(operation, now(), now(), error=exceptions.pack(Unreachable(address, "it is gone")))

"""A runtime's use of a Dask cluster, from `remote=` to closing."""

import asyncio
import contextlib
import itertools
import threading
import uuid
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from distributed import Client
from distributed.deploy import Cluster as DaskCluster

from workbench.drivers.base import Device
from workbench.errors import WorkbenchError
from workbench.remote import installation, local, messages, offers, session
from workbench.remote.connection import Connection
from workbench.remote.device import RemoteDevice
from workbench.remote.wire import Dialler, Loop

_FIRST_WORKER_SECONDS, _CLOSING_SECONDS = 60, 10

_T = TypeVar("_T")


class Cluster:
    """Dask's scheduler only introduces the workers. Commands and data go straight to them."""

    def __init__(self, remote: Any, own_devices: Sequence[Device], *, cpu_opencl: bool) -> None:
        """With `cpu_opencl`, a worker's processor may also serve as an OpenCL device."""
        self._cpu_opencl, self._numbers = cpu_opencl, itertools.count()
        self.connections: dict[str, Connection] = {}
        # It is called on the cluster's thread, before the connection's fences fail.
        self.on_lost: Callable[[Connection], object] = lambda connection: None
        # The hardware that is in use, and the code that is known to compile for each make.
        self._taken = set(map(offers.identity, own_devices if _is_count(remote) else ()))
        self._built: set[tuple[str, str]] = set()
        with contextlib.ExitStack() as cleanup:
            self.client = _client_for(remote, cleanup)
            security = self.client.security.get_connection_args("client")
            self._dialler = Dialler(f"workbench-{uuid.uuid4().hex}", security)
            self._loop = Loop(asyncio.new_event_loop())
            cleanup.callback(self._stop, self._start())
            self.devices = self.connect(self._first_workers())
            self.close = cleanup.pop_all().close

    def _start(self) -> threading.Thread:
        # The client's own loop may be busy with the user's Dask work, or with a scheduler.
        serve = self._loop.loop.run_forever
        thread = threading.Thread(target=serve, name="workbench cluster", daemon=True)
        thread.start()
        return thread

    def _wait(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop.loop).result()

    def addresses(self) -> list[str]:
        """Return those of the workers that the scheduler has now, in the order of their names."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        names = {address: str(worker["name"]) for address, worker in workers.items()}
        return sorted(names, key=lambda address: (len(names[address]), names[address]))

    def _first_workers(self) -> list[str]:
        try:
            self.client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise WorkbenchError(
                f"The Dask cluster has had no worker for {_FIRST_WORKER_SECONDS} s. Start some "
                "with `cluster.scale(n)`, and if they queue, call `client.wait_for_workers(n)`."
            ) from None
        return self.addresses()

    def connect(self, addresses: Sequence[str]) -> list[RemoteDevice]:
        """Return the nodes of these workers. This blocks, so it is not for an event loop."""
        workers = list(addresses)
        if said := installation.complaint(self.client.run(eval, installation.ASK, workers=workers)):
            raise WorkbenchError(said)
        self.client.run(session.attach, self._dialler.handler, workers=workers)
        devices = []
        for connection, offered in self._wait(self._open(workers)):
            own = [
                RemoteDevice(connection, station, offer, self._built)
                for station, offer in enumerate(map(_with_distance(offered[0]), offered))
                if not station or self._take(offer)
            ]
            connection.nodes = [device.name for device in own]
            devices += own
        return devices

    def _take(self, offer: messages.Offer) -> bool:
        """Each piece of hardware is used once, though all the workers on its machine see it."""
        if offer.identity in self._taken or not (offer.is_gpu or self._cpu_opencl):
            return False
        self._taken.add(offer.identity)
        return True

    async def _open(self, addresses: list[str]) -> list[tuple[Connection, list[messages.Offer]]]:
        async def open_one(address: str) -> tuple[Connection, list[messages.Offer]]:
            connection = self.connections[address] = Connection(
                *(f"remote:{next(self._numbers)}", address, self._dialler, self._loop),
                self.connections.__getitem__,
                self._note_loss,
            )
            try:
                return connection, await connection.open()
            except OSError as error:
                raise WorkbenchError(
                    f"The Dask worker at {address} cannot be reached ({error}). The notebook must "
                    "reach each worker directly: run it within the cluster's network."
                ) from None

        return await asyncio.gather(*map(open_one, addresses))

    def _note_loss(self, lost: Connection) -> None:
        for connection in self.connections.values():
            if not connection.loss:
                connection.tell(messages.Forget(lost.address))
                connection.flush()
        self.on_lost(lost)

    def _stop(self, thread: threading.Thread) -> None:
        loop = self._loop.loop
        try:
            self._wait(self._hang_up())
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _hang_up(self) -> None:
        await asyncio.gather(*(each.close(_CLOSING_SECONDS) for each in self.connections.values()))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


def _with_distance(worker: messages.Offer) -> Callable[[messages.Offer], messages.Offer]:
    """Links are timed by the hardware at their ends, and loopback says nothing of a network."""
    suffix = " (this machine)" if worker.identity == offers.machine_name() else ""
    return lambda offer: offer._replace(hardware=offer.hardware + suffix)


def _is_count(remote: object) -> bool:
    return hasattr(remote, "__index__") and not isinstance(remote, bool)


def _client_for(remote: Any, cleanup: contextlib.ExitStack) -> Any:
    if _is_count(remote):
        if remote < 1:
            raise ValueError(f"remote= starts at least 1 process, not {remote}. Or leave it out.")
        return local.start(int(remote), cleanup)
    if not isinstance(remote, Client | DaskCluster | str):
        raise TypeError(
            "remote= is a Dask client, a cluster, a scheduler's address or a number of processes, "
            f"not {remote!r}."
        )
    if not isinstance(remote, str):
        if getattr(remote, "_asynchronous", False):
            raise TypeError("remote= cannot use `asynchronous=True`. Give the scheduler's address.")
        if str(getattr(remote.status, "name", remote.status)) in ("closing", "closed"):
            raise ValueError(f"The {type(remote).__name__} in remote= is closed. Make a new one.")
    if isinstance(remote, Client):
        return remote
    try:
        client = Client(remote, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkbenchError(
            f"No Dask scheduler answers at {remote!r} ({error}). Check the address, and for TLS "
            "give `remote=` a `Client` that has the certificates."
        ) from None
    cleanup.callback(client.close)
    return client

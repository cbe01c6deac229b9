"""A real Dask cluster on loopback whose processes start quickly, and may be killed."""

import asyncio
import logging
import multiprocessing
import os
import signal
import time
from concurrent.futures import Future

from distributed import Client, Scheduler, Worker

from tests.remote.relay import Relays

PATIENCE = 60
_LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [__name__, "workbench.devices.remote.session", "workbench.codelets.remote.shipped"]
)


def _serve(kind, pipe, arguments, settings):
    async def serve():
        async with kind(*arguments, **_LOCAL, **settings) as server:
            pipe.send(server.listen_address)
            await server.finished()

    logging.disable(logging.CRITICAL)
    asyncio.run(serve())


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Herd:
    def __init__(self, folder):
        self._folder, self.processes = folder, {}
        self.relays = Relays()
        self.address = self._start(Scheduler, port=0)
        self.client = Client(self.address, set_as_default=False)

    def _start(self, kind, *arguments, **settings):
        ours, theirs = _forks.Pipe()
        process = _forks.Process(target=_serve, args=(kind, theirs, arguments, settings))
        process.daemon = True
        process.start()
        assert ours.poll(PATIENCE)
        address = ours.recv()
        self.processes[address] = process
        return address

    def add_worker(self, **settings):
        settings = {"nthreads": 1, "local_directory": str(self._folder), **settings}
        return self._start(Worker, self.address, **settings)

    def workers(self):
        alive = (address for address, process in self.processes.items() if process.is_alive())
        return [address for address in alive if address != self.address]

    def top_up(self, count):
        """See that the scheduler has just the workers that are alive, and at least `count`."""
        while len(self.workers()) < count:
            self.add_worker()
        until(lambda: set(self.client.nthreads()) == set(self.workers()))

    def kill(self, address):
        self.processes[address].kill()
        self.processes[address].join()

    def kill_process(self, pid):
        self.kill(next(address for address, each in self.processes.items() if each.pid == pid))

    def replace_by_relayed(self, count):
        """Have just `count` workers, which everyone reaches through `relays`."""
        for address in self.workers():
            self.kill(address)
        for _ in range(count):
            self._add_relayed()

    def _add_relayed(self):
        own = Future()
        port = self.relays.add(lambda: int(own.result().rpartition(":")[2]))
        own.set_result(self.add_worker(contact_address=f"tcp://127.0.0.1:{port}"))
        self.processes[f"tcp://127.0.0.1:{port}"] = self.processes.pop(own.result())

    def kill_in_a_copy(self, address):
        """Have a worker killed once the relays have passed 2 MiB more."""
        self.relays.cut_after(2**21, lambda: self.kill(address))

    def freeze(self, address):
        os.kill(self.processes[address].pid, signal.SIGSTOP)

    def close(self):
        self.client.close(timeout=5)
        for address in self.processes:
            self.kill(address)
        self.relays.close()

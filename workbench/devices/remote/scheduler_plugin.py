"""What a Dask scheduler does for one runtime. It all ends with that runtime's connection.

This module is sent by value, since the scheduler need not have the package.
"""

import asyncio
import contextlib
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm import Comm

JOINED, RETIRED, VANISHED = "joined", "retired", "vanished"
# How long the handler waits for a notebook that may have died since it asked for one.
_PATIENCE_SECONDS = 120


def attach(handler: str, dask_scheduler: Scheduler) -> None:
    Plugin(handler, dask_scheduler)


class Plugin(SchedulerPlugin):  # type: ignore[misc]
    """Reports who comes and goes. A retirement ends only when the runtime has let the worker go,
    because a cluster's manager kills the worker right after it.
    """

    def __init__(self, name: str, scheduler: Scheduler) -> None:
        self.name, self._scheduler = name, scheduler
        self._news: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        self._retiring: dict[str, asyncio.Event] = {}
        scheduler.handlers[name] = self.answer
        self._expiry = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._detach)

    def _detach(self) -> None:
        self._scheduler.handlers.pop(self.name, None)
        self._scheduler.plugins.pop(self.name, None)
        for released in self._retiring.values():
            released.set()

    async def answer(self, comm: Comm, **_: Any) -> None:
        self._expiry.cancel()
        self._scheduler.add_plugin(self, name=self.name)
        present = list(self._scheduler.workers)
        reporting = asyncio.create_task(self._report(comm, present))
        try:
            with contextlib.suppress(OSError):
                while address := await comm.read():
                    self._retiring.pop(address, asyncio.Event()).set()
        finally:
            reporting.cancel()
            self._detach()
            comm.abort()

    async def _report(self, comm: Comm, present: list[str]) -> None:
        with contextlib.suppress(OSError):
            await comm.write(present)
            while True:
                await comm.write(await self._news.get())

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._news.put_nowait((JOINED, worker))

    def log_event(self, topic: str, msg: Any) -> None:
        # Only this says whether a removal was expected. It comes just before `remove_worker`.
        if topic == "all" and isinstance(msg, dict) and msg.get("action") == "remove-worker":
            if msg.get("expected"):
                self._retiring.setdefault(msg["worker"], asyncio.Event())
            self._news.put_nowait((RETIRED if msg.get("expected") else VANISHED, msg["worker"]))

    async def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        if released := self._retiring.get(worker):
            await released.wait()

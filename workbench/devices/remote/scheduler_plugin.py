"""What a Dask scheduler does for one runtime. It all ends with that runtime's connection.

This module is sent by value, since the scheduler need not have the package.
"""

import asyncio
import contextlib
import inspect
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Scheduler, SchedulerPlugin
from distributed.comm import Comm

JOINED, RETIRED, VANISHED, ADAPTING = "joined", "retired", "vanished", "adapting"
# How long the handler waits for a notebook that may have died since it asked for one.
_PATIENCE_SECONDS = 300
# After this long, a notebook's last answer has to do.
_ANSWERING_SECONDS = 0.5
_TARGET = "adaptive_target"


def attach(handler: str, dask_scheduler: Scheduler) -> None:
    Plugin(handler, dask_scheduler)


def detach(handler: str, dask_scheduler: Scheduler) -> None:
    if answer := dask_scheduler.handlers.get(handler):
        answer.__self__.detach()


class AdaptiveTarget:
    """Stands for the scheduler's own answer to `adapt()`, while any runtime is attached."""

    def __init__(self, own: Any) -> None:
        self.own, self.runtimes = own, list[Plugin]()

    async def target(self, target_duration: Any = None) -> int:
        given = target_duration or dask.config.get("distributed.adaptive.target-duration")
        ours = await asyncio.gather(*(each.ask(parse_timedelta(given)) for each in self.runtimes))
        own = self.own(target_duration=target_duration)
        return int(max(await own if inspect.isawaitable(own) else own, *ours, 0))


class Plugin(SchedulerPlugin):  # type: ignore[misc]
    """Reports who comes and goes. A retirement ends only when the runtime has let the worker go,
    because a cluster's manager kills the worker right after it.
    """

    def __init__(self, name: str, scheduler: Scheduler) -> None:
        self.name, self._scheduler = name, scheduler
        self._news: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
        self._retiring: dict[str, asyncio.Event] = {}
        # What the runtime last said: how many workers it wants, and those that it cannot spare.
        self._wanted, self._busy, self._answered = 1, list[str](), asyncio.Event()
        self._answered.set()
        scheduler.handlers[name] = self.answer
        # Each runtime sends classes of its own.
        self._target: Any = getattr(scheduler.handlers[_TARGET], "__self__", None)
        if not hasattr(self._target, "runtimes"):
            self._target = AdaptiveTarget(scheduler.handlers[_TARGET])
            scheduler.handlers[_TARGET] = self._target.target
        self._target.runtimes.append(self)
        self._expiry = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self.detach)

    def detach(self) -> None:
        self._expiry.cancel()
        self._target.runtimes.remove(self)
        if not self._target.runtimes:
            self._scheduler.handlers[_TARGET] = self._target.own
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
                while said := await comm.read():
                    if isinstance(said, str):
                        self._retiring.pop(said, asyncio.Event()).set()
                    else:
                        self._wanted, self._busy = said
                        self._answered.set()
        finally:
            reporting.cancel()
            self.detach()
            comm.abort()

    async def _report(self, comm: Comm, present: list[str]) -> None:
        with contextlib.suppress(OSError):
            await comm.write(present)
            while True:
                await comm.write(await self._news.get())

    async def ask(self, seconds: float) -> int:
        """Return how many workers would see to the runtime's backlog in this time."""
        if self._answered.is_set() and self.name in self._scheduler.plugins:
            self._answered.clear()
            self._news.put_nowait((ADAPTING, seconds))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), _ANSWERING_SECONDS)
        return self._wanted

    def valid_workers_downscaling(self, scheduler: Scheduler, workers: list[Any]) -> list[Any]:
        return [worker for worker in workers if worker.address not in self._busy]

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

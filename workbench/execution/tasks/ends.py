"""Noticing which of many tasks have ended, at a cost that hardly grows with their number."""

import asyncio
from collections.abc import Generator
from typing import Any, Generic, TypeVar

import numpy as np

from workbench.engine.constants import DONE, PAGE_ROWS
from workbench.execution.log.pages import Page
from workbench.execution.tasks.waiting import Waiting
from workbench.execution.threads import caller, refuse_in_kernel
from workbench.modes import Array

T = TypeVar("T")

_SHORTEST_PAUSE, _LONGEST_PAUSE, _GROWTH = 1e-4, 0.02, 1.5


class Awaited(Generic[T]):
    """Rows of the log, each with the items that wait for it. It is false once none is left."""

    def __init__(self) -> None:
        self._pages: dict[Page, tuple[Array, dict[int, list[T]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._pages)

    def add(self, page: Page, index: int, item: T) -> None:
        if page not in self._pages:
            self._pages[page] = np.zeros(PAGE_ROWS, bool), {}
        wanted, items = self._pages[page]
        wanted[index] = True
        items.setdefault(index, []).append(item)

    def first(self) -> T:
        _, items = next(iter(self._pages.values()))
        return next(iter(items.values()))[0]

    def take_ended(self) -> list[T]:
        """Return the items of the rows that have ended, in the order in which those did."""
        found: list[tuple[int, list[T]]] = []
        for page, (wanted, items) in list(self._pages.items()):
            has_ended = page.rows["status"] >= DONE
            has_ended[list(page.withdrawn)] = True
            indices = np.flatnonzero(wanted & has_ended)
            wanted[indices] = False
            ends = page.rows["end"][indices].tolist()
            found += zip(ends, map(items.pop, indices.tolist()), strict=True)
            if not items:
                del self._pages[page]
        return [item for _, items in sorted(found, key=lambda pair: pair[0]) for item in items]


class Awaiting:
    """Serves `await`, with one timer on an event loop however many coroutines wait."""

    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting
        self._pollers: dict[asyncio.AbstractEventLoop, _Poller] = {}

    def end_of(self, page: Page, index: int) -> Generator[Any, None, None]:
        refuse_in_kernel("wait for tasks or data")
        self._waiting.refuse_if_inherited()
        future = (loop := asyncio.get_running_loop()).create_future()
        poller = self._pollers.get(loop) or self._pollers.setdefault(loop, _Poller(self._waiting))
        try:
            poller.add(page, index, future)
            yield from future
        finally:
            del poller.callers[future]
            if not poller.callers:
                self._pollers.pop(loop).stop()


class _Poller:
    def __init__(self, waiting: Waiting) -> None:
        self._loop = asyncio.get_running_loop()
        self._awaited, self._states = Awaited[asyncio.Future[None]](), waiting.polls()
        # The thread and the asyncio task behind each future.
        self.callers: dict[asyncio.Future[None], object] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._pause = _LONGEST_PAUSE

    def add(self, page: Page, index: int, future: asyncio.Future[None]) -> None:
        self.callers[future] = caller()
        self._awaited.add(page, index, future)
        if self._pause > _SHORTEST_PAUSE:
            self._look_after(_SHORTEST_PAUSE)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look_after(self, pause: float) -> None:
        self.stop()
        self._pause, self._timer = pause, self._loop.call_later(pause, self._look)

    def _look(self) -> None:
        has_moved, stuck, error = next(self._states)
        for future in (ended := self._awaited.take_ended()):
            if not future.done():
                future.set_result(None)
        for future, who in self.callers.items() if error else ():
            if error and stuck in (None, who) and not future.done():
                future.set_exception(error)
        pause = _SHORTEST_PAUSE if ended else max(_GROWTH * self._pause, _SHORTEST_PAUSE)
        self._look_after(0 if has_moved else min(pause, _LONGEST_PAUSE))

"""The flights of a device that chains: each waits, on the device, for just those that it needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from workbench.core.model import Lane, Launch, Operation, Transfer
from workbench.dispatch.bookings import Bookings
from workbench.dispatch.lanes import Feeder, Flight
from workbench.drivers.base import ChainingDriver, Ended, Fence, Several


@dataclass(eq=False, slots=True)
class _Link(Flight):
    lane: Lane = Lane.KERNELS
    # The flights that it follows, how many of them have yet to land, and those that follow it.
    earlier: Sequence["_Link"] = ()
    blockers: int = 0
    followers: list["_Link"] = field(default_factory=list)
    with_feeder: bool = False
    # Its place in the order of landing, once it has one.
    landing: int | None = None

    def inputs(self) -> list[Fence]:
        """Return the fences of the earlier flights whose failure would be its own."""
        found = list[Fence]()
        for link in self.earlier:
            if link.operation in self.operation.inputs and not _commutes(link.operation):
                parts = link.fence.parts if isinstance(link.fence, Several) else [link.fence]
                found += [part for part in parts if part and not isinstance(part, Ended)]
        return found

    def fences(self) -> list[Fence]:
        """Return what the device must wait for, so as to follow all the earlier flights."""
        found, links, seen = list[Fence](), list(self.earlier), set[_Link]()
        while links:
            if (link := links.pop()).landing is not None or link in seen:
                continue
            seen.add(link)
            if link.fence is None or isinstance(link.fence, Ended):
                links += link.earlier  # It never reached the device, so it stands for these.
            else:
                found += link.fence.parts if isinstance(link.fence, Several) else [link.fence]
        return found

    def may_be_fed(self) -> bool:
        """Say whether the earlier flights will have their fences by its turn."""
        for link in self.earlier:
            if not (link.enqueued or (link.with_feeder and link.lane is self.lane)):
                return False
        return True


def _commutes(operation: Operation) -> bool:
    return isinstance(operation, Launch) and operation.task.commutes


class Chain:
    def __init__(
        self, driver: ChainingDriver, workers: int, feeder: Callable[[Lane], Feeder] | None
    ) -> None:
        """With no `feeder`, the driver is called at once."""
        self._driver, self._feeder = driver, feeder
        # A driver that can call an operation off is told which failures should make it do so.
        self._require: Callable[[Sequence[Fence]], None] | None = getattr(driver, "require", None)
        self.flights: dict[Operation, _Link] = {}
        # Those that follow none that has yet to land, and those that wait for another lane.
        self._front: dict[_Link, None] = {}
        self._unfed: list[_Link] = []
        self._running: list[_Link | None] = [None] * workers
        self._bookings = [Bookings() for _ in range(workers)]

    def put(self, operation: Operation, enqueue: Callable[[], Fence] | None) -> None:
        assert operation.queue is not None
        earlier = [link for other in operation.after if (link := self.flights.get(other))]
        link = _Link(operation, None, lane=operation.queue[1], earlier=earlier)
        link.enqueue = enqueue and partial(self._enqueue, link, enqueue)
        self.flights[operation] = link
        for other in earlier:
            if other.landing is None:
                other.followers.append(link)
                link.blockers += 1
        if not link.blockers:
            self._front[link] = None
        if not self._feed(link):
            self._unfed.append(link)

    def _enqueue(self, link: _Link, enqueue: Callable[[], Fence]) -> Fence:
        priority = link.operation.task.priority if isinstance(link.operation, Launch) else 0
        self._driver.follow(link.lane, link.fences() if link.earlier else (), priority)
        if self._require and link.earlier:
            self._require(link.inputs())
        return enqueue()

    def _feed(self, link: _Link) -> bool:
        if self._feeder is None:
            link.take_off()
        elif link.may_be_fed():
            link.with_feeder = True
            self._feeder(link.lane).put(link)
        else:
            return False
        return True

    def take_landed(self) -> Iterator[Flight]:
        """Yield the flights that have ended, in the order in which they did."""
        landed, links = [], list(self._front)
        for link in links:  # It grows meanwhile.
            if link.has_landed():
                end = link.times[1] if link.times else 0
                link.landing = max([end, *(other.landing or 0 for other in link.earlier)])
                landed.append(link)
                for follower in link.followers:
                    follower.blockers -= 1
                    if not follower.blockers:
                        self._front[follower] = None
                        links.append(follower)
        if self._unfed:
            self._unfed = [link for link in self._unfed if not self._feed(link)]
        for link in sorted(landed, key=lambda link: link.landing or 0):
            del self._front[link], self.flights[link.operation]
            link.earlier, link.followers = (), []
            if link.lane is Lane.KERNELS:
                self._book(link)
            yield link

    def _book(self, link: _Link) -> None:
        """Give a kernel a part of its time that is its alone, if a GPU has overlapped it."""
        if self._running[link.worker] is link:
            self._running[link.worker] = None
        is_plain_copy = isinstance(link.operation, Transfer) and not link.operation.converter
        if link.times and not is_plain_copy:
            link.worker, launch = getattr(link.fence, "worker", 0), link.operation
            bookings = self._bookings[link.worker]
            start, end = link.times = bookings.book(*link.times)
            # A remote worker runs one kernel at a time, and times each itself.
            if self._feeder and isinstance(launch, Launch):
                link.cost = bookings.cost(launch.task.choices[launch.node], end - start)

    def leaders(self) -> Sequence[Flight]:
        """Return the flights that are probably under way: a kernel per worker, and the copies."""
        found = []
        for link in self._front:
            if link.lane is not Lane.KERNELS or self._running[link.worker] is link:
                found.append(link)
            elif None in self._running:
                link.worker = self._running.index(None)
                self._running[link.worker] = link
                found.append(link)
        return found

"""The operations that Python has given to a driver, and the order in which they may go there."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue

from workbench.devices.base import ChainingDriver, Ended, Fence, Several
from workbench.engine.binding import native
from workbench.engine.constants import Action, Lane
from workbench.engine.loops.feeding import is_skipped
from workbench.engine.records import Operation
from workbench.execution.loops.operations import Operations
from workbench.execution.threads import start_thread


@dataclass(eq=False, slots=True)
class Flight:
    """An operation from the moment that it is taken until it is seen to have ended."""

    operation: Operation
    operations: Operations
    lane: Lane
    # For a device that chains: its driver, and the flights to follow, and which are inputs.
    driver: ChainingDriver | None = None
    earlier: Sequence[tuple["Flight", bool]] = ()
    followers: list["Flight"] = field(default_factory=list)
    blockers: int = 0
    with_feeder: bool = False
    fence: Fence | None = None
    enqueued: bool = False
    has_ended: bool = False
    # When it reached the head of its queue, and which of its node's workers has it.
    leading_since: int = 0
    worker: int = 0
    times: tuple[int, int] = (0, 0)

    def take_off(self) -> None:
        it = self.operation
        if not native(is_skipped)(it) and not it.node.is_sinking:
            if self.driver:
                self._follow(self.driver)
            self.fence = self.operations.enqueue(it, self.lane)
        self.enqueued = True

    def _follow(self, driver: ChainingDriver) -> None:
        it = self.operation
        driver.follow(self.lane, self._fences(), it.task.request.priority if it.task else 0)
        # A driver that can call an operation off is told which failures should make it do so.
        if self.earlier and (require := getattr(driver, "require", None)):
            inputs = (each for each, is_input in self.earlier if is_input)
            require([part for each in inputs for part in each._parts()])

    def _parts(self) -> list[Fence]:
        parts = self.fence.parts if isinstance(self.fence, Several) else [self.fence]
        return [part for part in parts if part and not isinstance(part, Ended)]

    def _fences(self) -> list[Fence]:
        """Return what the device must wait for, so as to follow all the earlier flights."""
        found, pending, seen = list[Fence](), [each for each, _ in self.earlier], set[Flight]()
        while pending:
            if not (flight := pending.pop()).has_ended and flight not in seen:
                seen.add(flight)
                found += (parts := flight._parts())
                # If it never reached the device, it stands for those before it.
                pending += [] if parts else [each for each, _ in flight.earlier]
        return found

    def poll(self) -> bool:
        """Say whether it has ended, and note its times or its error."""
        if self.fence is None or not self.enqueued:
            return self.enqueued
        try:
            times = self.fence.poll()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The end of a `cupy` variant may raise anything.
            self.operations.fail(self.operation, error, was_enqueued=True)
            return True
        self.times = times or self.times
        return times is not None


class Feeder:
    """A thread that calls a driver, so that a call which blocks holds up nothing else.

    Without `threaded`, whoever drives the runtime calls `feed_one`.
    """

    def __init__(self, name: str, poke: Callable[[], object], *, threaded: bool) -> None:
        self._todo: SimpleQueue[Flight | None] = SimpleQueue()
        self._poke, self.put = poke, self._todo.put
        self.thread = start_thread(name, self._feed) if threaded else None

    def __bool__(self) -> bool:
        return not self._todo.empty()

    def _feed(self) -> None:
        while self.feed_one():
            pass

    def feed_one(self) -> bool:
        if flight := self._todo.get():
            flight.take_off()
            self._poke()
        return flight is not None


class Line:
    """The flights of one lane that keeps their order."""

    def __init__(self, feeder: Feeder) -> None:
        self._feeder = feeder
        self.flights: deque[Flight] = deque()

    def put(self, flight: Flight) -> None:
        self.flights.append(flight)
        self._feeder.put(flight)

    def take_ended(self) -> Iterator[Flight]:
        while self.flights and self.flights[0].poll():
            yield self.flights.popleft()

    def leaders(self) -> Sequence[Flight]:
        """Return the flights that are probably under way."""
        return [self.flights[0]] if self.flights else ()


class Chain:
    """The flights of a device that chains. With no `feeder`, its driver is called at once."""

    def __init__(
        self, driver: ChainingDriver, workers: int, feeder: Callable[[Lane], Feeder] | None
    ) -> None:
        self._driver, self._feeder = driver, feeder
        # By their operations' serial numbers.
        self.flights: dict[int, Flight] = {}
        # Those that follow none that has yet to end, and those that wait for another lane.
        self._front: dict[Flight, None] = {}
        self._unfed: list[Flight] = []
        self._running: list[Flight | None] = [None] * workers

    def put(self, flight: Flight) -> None:
        it = flight.operation
        found = ((self.flights.get(each.serial), each.is_input) for each in it.after)
        flight.driver = self._driver
        flight.earlier = [
            (other, bool(is_input) and _spoils(other.operation, it))
            for other, is_input in found
            if other
        ]
        self.flights[it.serial], flight.blockers = flight, len(flight.earlier)
        for other, _ in flight.earlier:
            other.followers.append(flight)
        if not flight.blockers:
            self._front[flight] = None
        if not self._feed(flight):
            self._unfed.append(flight)

    def _feed(self, flight: Flight) -> bool:
        """It goes to its lane once the earlier flights will have their fences by its turn."""
        if self._feeder is None:
            flight.take_off()
        elif all(
            e.enqueued or (e.with_feeder and e.lane == flight.lane) for e, _ in flight.earlier
        ):
            flight.with_feeder = True
            self._feeder(flight.lane).put(flight)
        else:
            return False
        return True

    def take_ended(self) -> Iterator[Flight]:
        """Yield the flights that have ended, in the order in which they did."""
        ended, flights = [], list(self._front)
        for flight in flights:  # It grows meanwhile.
            if flight.poll():
                flight.has_ended = True
                ended.append(flight)
                for follower in flight.followers:
                    follower.blockers -= 1
                    if not follower.blockers:
                        self._front[follower] = None
                        flights.append(follower)
        self._unfed = [flight for flight in self._unfed if not self._feed(flight)]
        for flight in ended:
            del self._front[flight], self.flights[flight.operation.serial]
            if self._running[flight.worker] is flight:
                self._running[flight.worker] = None
            flight.earlier, flight.followers = (), []
            flight.worker = getattr(flight.fence, "worker", flight.worker)
        yield from sorted(ended, key=lambda flight: flight.times[1])

    def leaders(self) -> Sequence[Flight]:
        """Return the flights that are probably under way: a kernel per worker, and the copies."""
        found = []
        for flight in self._front:
            if flight.lane != Lane.KERNELS or self._running[flight.worker] is flight:
                found.append(flight)
            elif None in self._running:
                flight.worker = self._running.index(None)
                self._running[flight.worker] = flight
                found.append(flight)
        return found


def _spoils(earlier: Operation, it: Operation) -> bool:
    """What a failed kernel wrote is still copied, since only poison says who may use it."""
    return earlier.action != Action.LAUNCH or (
        it.action == Action.LAUNCH and not earlier.task.commutes
    )

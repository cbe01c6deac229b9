"""The thread that sees to the engine's mail, and feeds the nodes that only Python can."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from queue import SimpleQueue

from workbench.basics.clock import now
from workbench.data.store import Store
from workbench.devices.base import Driver
from workbench.engine import records
from workbench.engine.constants import FOREVER, NO_NODE, Kind, Letter
from workbench.engine.entries import arrays, serving
from workbench.execution import blas
from workbench.execution.engines import Engine
from workbench.execution.log.journal import Journal
from workbench.execution.log.log import Log
from workbench.execution.loops.membership import Membership
from workbench.execution.loops.pinning import Pinning
from workbench.execution.loops.queues import PythonQueues
from workbench.execution.loops.user_policy import ask
from workbench.execution.recovery.checkpoints import Checkpoints
from workbench.execution.tasks.errors import Errors
from workbench.execution.tasks.failures import Failures
from workbench.execution.tasks.jobs import Job
from workbench.execution.threads import start_thread
from workbench.execution.ways import Plans
from workbench.models.policies import DEFAULT, Policy

_CHORES_US, _WAITING_US = 20_000, 2_000
# Waking this thread takes the GIL from the caller, so errands that can wait are done together.
_MANY_ERRANDS = 32
# A notebook's kernel is often killed, so the models are saved whenever the tasks have ended and no
# more come for a moment, and now and then during a long computation.
_QUIET_US, _SAVING_SECONDS = 30_000, 30.0


@dataclass(eq=False)
class Coordinator:
    engine: Engine
    policy: Policy
    plans: Plans
    journal: Journal
    queues: PythonQueues
    membership: Membership
    checkpoints: Checkpoints
    drivers: Mapping[int, Driver]
    jobs: dict[int, Job]
    stores: Mapping[int, Store]
    log: Log
    failures: Failures
    errors: Errors
    on_released: Callable[[Store], None]
    on_ended: Callable[[int], None]
    save_models: Callable[[], None]

    def __post_init__(self) -> None:
        self._saved_at, self._is_quiet = time.monotonic(), False
        self._errands: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._pinning = Pinning()
        # What takes several steps, since it waits for the engine in between.
        self._unfinished: list[Iterator[None]] = []
        # The nanoseconds of the steps that had something to do.
        self.busy = 0

    def start(self) -> None:
        self._thread = start_thread("coordinator", self._serve)

    def join(self) -> None:
        for thread in (self._thread, *self.queues.stop()):
            if thread:
                thread.join()

    def run_soon(self, errand: Callable[[], object], can_wait: bool = False) -> None:
        """Run `errand` on this thread. A finalizer may call this."""
        self._errands.put(errand)
        if not can_wait or self._errands.qsize() >= _MANY_ERRANDS:
            self.engine.poke()

    def switch(self, policy: Policy) -> None:
        self.policy = policy
        self.engine.set_policy(policy)

    def _serve(self) -> None:
        engine, wait = self.engine, self.engine.bind(serving.wait_for_mail)
        try:
            while not engine.state.closed:
                began = now()
                if pause := self.step():
                    wait(engine.coordinator.waiter, self._shorten(pause))
                else:
                    self.busy += now() - began
        except BaseException:
            # A fault of ours. Closing the engine ends every wait with an error and not a hang.
            engine.close()
            raise
        finally:
            self.queues.stop()

    def step(self) -> int:
        """Do all that can be done now, and return how many microseconds to pause."""
        # The notes are read after the mail is taken, so that none is older than a letter.
        words, offered = self.engine.collect(serving.collect_mail), []
        busy = bool(words) or not self._errands.empty()
        self.journal.catch_up()
        while not self._errands.empty():
            self._errands.get()()
        for letter, first, second in zip(words[::3], words[1::3], words[2::3], strict=True):
            if letter == Letter.OFFERED:
                offered.append(records.Task(first))
            else:
                self._read(letter, first, second)
        if offered:
            self._ask(offered)
        pause = self.queues.poll()
        if self.engine.state.has_changed and self.membership.poll() and pause == FOREVER:
            pause = _CHORES_US
        if self.checkpoints.is_due():
            self._unfinished.append(self.checkpoints.take())
        if self._unfinished:
            self._unfinished = [each for each in self._unfinished if next(each, each) is None]
            pause = _WAITING_US if pause == FOREVER else min(pause, _WAITING_US)
        return 0 if busy or self.engine.state.mail.size else pause

    def _begin(self, steps: Iterator[None]) -> None:
        if next(steps, steps) is None:
            self._unfinished.append(steps)

    def _read(self, letter: int, first: int, second: int) -> None:
        if letter == Letter.FAILED:
            self._report(records.Task(first), second)
        elif letter == Letter.GRANTED:
            self._begin(self._end_sweep(records.Task(first)))
        elif letter == Letter.ENDED:
            self.on_ended(first)
        elif letter == Letter.EMPTIED:
            self.membership.let_go(first)
        elif letter == Letter.SUNK:
            self._begin(self.membership.recover())
        elif store := self.stores.get(first):
            self._pinning.pin(store, self.drivers[second])

    def _ask(self, tasks: list[records.Task]) -> None:
        policy, labels, names = self.policy, self.log.labels, [n.name for n in self.plans.nodes]
        error = ask(self.engine, policy, tasks, lambda t: labels[t.request.label].name, names)
        if error and self.policy is policy:
            name = type(policy).__name__
            what = f"The scheduler {name} failed, and the default one has taken its place."
            self.failures.record_aside(what, error)
            self.switch(DEFAULT())

    def _report(self, task: records.Task, number: int) -> None:
        ways, label = self.plans.by_id[task.request.plan.id], self.log.labels[task.request.label]
        is_stranded = number == NO_NODE and not task.node
        node = task.last_node if task.last_node in ways.works else max(ways.works)
        error = (
            self.errors.of_stranded(task, ways, label)
            if is_stranded
            else self.errors.get(number, node)
        )
        what = label.describe_failure(
            self.log.nodes[node].name, ways.origins.get(node, node), error
        )
        self.failures.record(task.serial, what, error)
        self.engine.bind(serving.end_failed)(task)

    def _end_sweep(self, task: records.Task) -> Iterator[None]:
        job, poison = self.jobs.pop(task.request.token), 0
        store, is_last = job.regions[0].store, job.kind == Kind.RELEASE
        if is_last and store.root.logged_at:
            yield from self.checkpoints.do_without(store)
        if task.error:
            poison, error = task.serial, self.errors.get(task.error)
            self.failures.record(poison, f"{store.name!r} could not be brought home.", error)
        elif is_last and store.is_lent and self.failures.losses:
            self.failures.awaken(store.state(job.regions[0].area.box)[0])
        self.log.note_sweep(store, job.swept)
        if is_last:
            self._pinning.forget(store)
            self._pinning.unpin(idle=not self.engine.state.operations.first)
            self.on_released(store)
        self.engine.bind(arrays.end_sweep)(task, poison, is_last)
        if is_last:
            store.given_back.set()

    def _shorten(self, pause: int) -> int:
        """Do the chores of an idle moment, and return a pause that ends in time for the next."""
        engine, wanted = self.engine, pause
        self._pinning.unpin(idle=not engine.state.operations.first)
        if engine in blas.limit.engines:
            blas.limit.lift_if_idle(engine)
        if engine in blas.limit.engines or self._pinning.needless or self.checkpoints.has_news():
            wanted = _CHORES_US
        if self.journal.has_learned:
            is_quiet = self._is_quiet and not engine.state.active
            if is_quiet or time.monotonic() > self._saved_at + _SAVING_SECONDS:
                self.journal.has_learned, self._saved_at = False, time.monotonic()
                self.save_models()
            self._is_quiet, wanted = not engine.state.active and not is_quiet, _QUIET_US
        return wanted if pause == FOREVER else pause

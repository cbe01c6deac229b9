"""The thread that takes the engine's mail to the core. It decides nothing itself."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from workbench.clock import now
from workbench.core import messages, model
from workbench.core.core import Core
from workbench.data.store import Store
from workbench.dispatch import blas
from workbench.dispatch.commands import Commands
from workbench.dispatch.failures import Failures
from workbench.dispatch.flights import FOREVER
from workbench.dispatch.jobs import Job
from workbench.dispatch.log import Log
from workbench.dispatch.threads import start_thread
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.modes import Mode

_OFFERS_PER_POLL = 8
_BLAS_PAUSE_US = 20_000
# A notebook's kernel is often killed, so the models are saved whenever the tasks have ended and no
# more come for a moment, and now and then during a long computation.
_QUIET_US, _SAVING_SECONDS = 30_000, 30.0


class Dispatcher:
    def __init__(
        self,
        engine: Engine,
        core: Core,
        commands: Commands,
        jobs: dict[int, Job],
        log: Log,
        failures: Failures,
        *,
        on_released: Callable[[Store], None],
        on_ended: Callable[[int], None],
        save_models: Callable[[], None],
    ) -> None:
        self._engine, self._core, self._commands, self._jobs = engine, core, commands, jobs
        self._log, self._failures = log, failures
        self._on_released, self._on_ended, self._save_models = on_released, on_ended, save_models
        self._may_stall = core.nodes[model.HOST].limit is not None
        # Why tasks stand still, while they do.
        self.obstruction: BaseException | None = None
        self._saved_at, self._has_learned, self._is_quiet = time.monotonic(), False, False
        self._errands: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._thread: threading.Thread | None = None
        # The nanoseconds of the steps that had something to do, and the express tasks' part of one.
        self.busy = self._learning = 0
        self._skipped = 0

    def start(self) -> None:
        self._thread = start_thread("dispatcher", self._serve)

    def join(self) -> None:
        for thread in (self._thread, *self._commands.flights.stop()):
            if thread:
                thread.join()

    def run_soon(self, errand: Callable[[], object]) -> None:
        """Run `errand` on the dispatcher's thread. A finalizer may call this."""
        self._errands.put(errand)
        self._engine.poke()

    def _serve(self) -> None:
        engine = self._engine
        try:
            while not engine.state.closed:
                began, self._learning = now(), 0
                if not (pause := self.step()):
                    self.busy += now() - began - self._learning
                else:
                    engine.wait_for_mail(self._shorten(pause))
        except BaseException:
            # A fault of ours. Closing the engine ends every wait with an error and not a hang.
            engine.close()
            raise
        finally:
            self._commands.flights.stop()

    def step(self) -> int:
        """Do all that can be done now, and return how many microseconds to pause."""
        # The mail is taken first, so that no letter is read before an errand that came before it.
        letters, offered = self._collect_mail(), []
        busy, membership = bool(letters) or not self._errands.empty(), self._commands.membership
        while not self._errands.empty():
            self._errands.get()()
            self._commands.leasing.note_policy()
        for kind, token, address, value in letters:
            if kind == records.OFFERED:
                job = self._jobs.get(token)  # A conversion's row has had all that it needs.
                if job and membership.has_changed:
                    job.address = address
                    membership.unplaced.append(job)
                elif job and self._commands.leasing.divert(job, address):
                    self._commands.operations += 1
                elif job:
                    offered.append(self._task_of(job, address, cause=value))
            elif kind == records.FINISHED:
                self._jobs.pop(token, None)
                self._commands.finish_on_host(token, value * 1e-9 if value > 0 else None)
            elif kind == records.GRANTED:
                self._sweep(self._jobs.pop(token))
            else:
                self._on_ended(value)
        if membership.unplaced:
            offered += self._reconsidered()
        if offered:
            self._commands.send(messages.Offered(offered))
            if self._may_skip_poll():
                return 0
        pause = self._commands.poll()
        if letters or pause != FOREVER:
            self._has_learned, self._is_quiet = True, False
        if self._may_stall:
            self._note_stall()
        return 0 if busy else pause

    def _may_skip_poll(self) -> bool:
        """A chain is offered link by link, and polling after each would add nearly a tenth."""
        state = self._engine.state
        self._skipped = (self._skipped + 1) % _OFFERS_PER_POLL
        return bool(self._skipped and state.urgent and not (state.stepping or self._may_stall))

    def _collect_mail(self) -> list[list[int]]:
        while True:
            letters = self._without_reports(self._engine.collect_mail())
            if letters or not self._engine.state.urgent:
                return letters

    def _without_reports(self, letters: list[list[int]]) -> list[list[int]]:
        """Take note of the express tasks that have run, and return the other letters."""
        reports = (letter for letter in letters if letter[0] == records.RAN)
        ran = [(self._jobs.pop(token), serial, length) for _, token, serial, length in reports]
        if not ran:
            return letters
        began = now()
        self._commands.leasing.learn(ran)
        self._has_learned, self._is_quiet = True, False
        self._learning += now() - began
        return [letter for letter in letters if letter[0] != records.RAN]

    def _reconsidered(self) -> list[model.Task]:
        """Once nodes have come or gone, an offer may be out of date, and so may a task's nodes."""
        membership, tasks = self._commands.membership, []
        jobs, membership.unplaced = membership.unplaced, []
        for job in jobs:
            if (cause := self._engine.reconsider(job.address)) == records.NOT_YET:
                continue
            task = self._task_of(job, job.address, cause)
            if choices := membership.choices_for(job, cause):
                task.choices = choices
                if not self._commands.leasing.divert(job, job.address):
                    tasks.append(task)
        return tasks

    def _shorten(self, pause: int) -> int:
        """Do the chores of an idle moment, and return a pause that ends in time for the next."""
        if self._has_learned:
            pause = self._save_in_time(pause)
        if self._engine in blas.limit.engines:
            blas.limit.lift_if_idle(self._engine)
            pause = _BLAS_PAUSE_US if pause == FOREVER else pause
        return pause

    def _save_in_time(self, pause: int) -> int:
        if self._is_quiet or time.monotonic() > self._saved_at + _SAVING_SECONDS:
            self._save_models()
            self._saved_at, self._has_learned = time.monotonic(), False
        elif pause == FOREVER and not self._engine.state.active:
            self._is_quiet = True
            return _QUIET_US
        return pause

    def _note_stall(self) -> None:
        """Tell the waiting threads how many tasks will get no room unless the user acts."""
        moving = bool(self._commands.flights)
        self.obstruction = None if moving else self._core.obstruction
        self._engine.park(0 if moving else self._core.count_waiting())

    def retry(self) -> None:
        """Let the tasks that have no room try again, or end if they have been cancelled."""
        for task in self._core.waiting():
            job = self._jobs[task.id]
            if job.kind == records.KERNEL and not job.cause:
                job.cause = self._engine.obstacle_of(job.address)
                task.cancelled = job.cause != 0
            elif job.kind == records.HOLD:
                task.cancelled = bool(records.Task(job.address).settled)
        self.obstruction = None
        self._engine.park(0)
        self._commands.send(messages.Retried())

    def _task_of(self, job: Job, address: int, cause: int) -> model.Task:
        job.address = address
        job.take_private_copies(address)
        # A hold may be given up before it has written, so its data must always be there.
        modes = [Mode(job.modes[0] | Mode.R)] if job.kind == records.HOLD else job.modes
        if self._engine.state.dry and job.kind == records.KERNEL:
            # Nothing will be written, so the user's values must be in the buffer that comes back.
            pairs = zip(job.regions, modes, strict=True)
            modes = [m if r.store.lent is None else Mode(m | Mode.R) for r, m in pairs]
        accesses = [(region.area, mode) for region, mode in zip(job.regions, modes, strict=True)]
        job.cause = cause if job.kind == records.KERNEL else 0
        name = self._log.labels[job.label].name if job.label >= 0 else ""
        return model.Task(
            job.token,
            accesses,
            job.choices,
            job.priority,
            job.cause != 0,
            job.purpose,
            name,
            job.forms,
        )

    def _sweep(self, job: Job) -> None:
        store, poison = job.regions[0].store, 0
        if job.error:
            poison = job.serial()
            self._failures.record(poison, f"{store.name!r} could not be brought home.", job.error)
        self._commands.finish_on_host(job.token, None)
        self._commands.drop(store)
        self._log.note_sweep(store, job.swept)
        if job.kind == records.RELEASE:
            self._on_released(store)
        self._engine.end_sweep(job.address, poison)
        if job.kind == records.RELEASE:
            store.given_back.set()
            if self._core.obstruction:  # Its space on the disk may be free now.
                self._commands.send(messages.Retried())

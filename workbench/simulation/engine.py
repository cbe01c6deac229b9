"""What the engine does with a task between its submission and its end."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable

from workbench.core.policies import Eager, Policy, is_built_in
from workbench.runs.trace import Errand
from workbench.simulation.clock import Clock
from workbench.simulation.cpus import Cpus
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program
from workbench.simulation.turns import Turns

# A direct row waits for its predecessors alone. Another is first offered to the core, which has it
# until it hands it back: to run on the host, or with nothing left to do.
_DIRECT, _UNOFFERED, _OFFERED, _SETTLED, _STARTED = range(5)


class Engine:
    def __init__(self, program: Program, policy: Policy, clock: Clock, notes: Notes) -> None:
        self._program, self._choices = program, program.choices
        self._starts, self._successors = (part.data for part in program.successors())
        # What each row waits for that has not ended, and that has not been issued to a device.
        self._unfinished = program.waiting()
        self._unissued = self._unfinished[:]
        self._stages = program.dispatched(direct=is_built_in(policy))
        self._dispatched = bytes(self._stages)
        # For each task on a device, which of its successors have counted it as issued.
        self._issued: dict[int, list[bool]] = {}
        self._followers, self._next_offers = program.followers, dict(program.followers)
        self._sign = 0 if type(policy) is Eager else -1
        self._ranks: dict[int, float] = dict.fromkeys(program.urgent, -math.inf)
        self.turns = Turns(program, lambda row: self._sign * program.priorities[row])
        stealing = is_built_in(policy) and policy.steals
        self.cpus = Cpus(program, clock, notes, self.end, stealing=stealing)
        # The dispatcher's mail: rows for the core to place, and those of them that have ended.
        self.offered: list[int] = []
        self.finished: list[int] = []
        # The rows that were submitted for the core and have not ended.
        self.upcoming: OrderedDict[int, None] = OrderedDict()
        # The holds that the user has yet to let go of, and those of them that were granted.
        self.holding: set[int] = set()
        self.reached = bytearray(len(program))
        self.pending = 0
        self.on_progress: Callable[[], None] | None = None
        self._ending: list[int] = []

    def submit(self, row: int) -> None:
        self.pending += 1
        if self._dispatched[row]:
            self.upcoming[row] = None
        self._unfinished[row] -= 1
        self._unissued[row] -= 1
        if not self._unissued[row]:
            self._advance(row)
            self._end_settled()

    def _advance(self, row: int) -> None:
        stage, commutes = self._stages[row], row in self.turns.rows
        if stage == _UNOFFERED:
            if not commutes or (not self._unfinished[row] and self.turns.take(row)):
                self._stages[row] = _OFFERED
                self.offered.append(row)
            return
        if stage in (_OFFERED, _STARTED) or self._unfinished[row]:
            return
        if commutes and not self.turns.take(row):
            return
        self._stages[row] = _STARTED
        if stage == _DIRECT and self._choices[row]:
            rank = self._ranks.pop(row, None) if self._ranks else None
            self.cpus.put(row, self._sign * self._program.priorities[row] if rank is None else rank)
            if self._next_offers:
                self._let_follower_be_offered(row)
        elif row in self.holding:
            self.reached[row] = True
            self.pending -= 1
            if self.on_progress:
                self.on_progress()
        else:
            self._ending.append(row)

    def _let_follower_be_offered(self, row: int) -> None:
        """The next task of a worker may get its data while this one waits or runs."""
        if (follower := self._next_offers.pop(row, None)) is not None:
            self._unissued[follower] -= 1
            if not self._unissued[follower] and self._stages[follower] == _UNOFFERED:
                self._advance(follower)

    def run_on_host(self, row: int, rank: float | None) -> None:
        self._stages[row] = _DIRECT
        if rank is not None:
            self._ranks.setdefault(row, rank)
        self._let_follower_be_offered(row)
        self._advance(row)
        self._end_settled()

    def issue(self, row: int) -> None:
        """Note that a task goes to a device, so that its successors can queue up behind it."""
        self._let_follower_be_offered(row)
        if row in self.turns.rows:
            return
        successors = self._successors[self._starts[row] : self._starts[row + 1]]
        self._issued[row] = early = self._program.may_queue_behind(row, successors)
        for successor in itertools.compress(successors, early):
            self._unissued[successor] -= 1
            if not self._unissued[successor] and self._stages[successor] == _UNOFFERED:
                self._advance(successor)

    def settle(self, row: int) -> None:
        self._stages[row] = _SETTLED
        self._advance(row)
        self._end_settled()

    def let_go(self, row: int) -> None:
        self.holding.discard(row)
        if self.reached[row] and self._stages[row] == _STARTED:
            self.pending += 1
            self.end(row)

    def end(self, row: int) -> None:
        self._ending.append(row)
        self._end_settled()

    def _end_settled(self) -> None:
        ending, unfinished, unissued = self._ending, self._unfinished, self._unissued
        while ending:
            row = ending.pop()
            self.reached[row] = True
            self.pending -= 1
            if self._dispatched[row]:
                self.finished.append(row)
                del self.upcoming[row]
            if row in self.turns.rows:
                self.turns.end(row, self._advance)
            successors = self._successors[self._starts[row] : self._starts[row + 1]]
            if self._issued and row in self._issued:
                for successor in itertools.compress(successors, self._issued.pop(row)):
                    unissued[successor] += 1
            for successor in successors:
                unfinished[successor] -= 1
                unissued[successor] -= 1
                if not unissued[successor]:
                    self._advance(successor)
            if self._followers and (follower := self._followers.get(row)) is not None:
                unfinished[follower] -= 1
                if not unfinished[follower]:
                    self._advance(follower)
            if self.on_progress:
                self.on_progress()

    def is_hold(self, row: int) -> bool:
        return self._program.errands.get(row, (None,))[0] in (Errand.HOLD, Errand.READ)

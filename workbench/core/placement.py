"""Which node's queue a task joins: as the policy says, or to be timed, or to feed an idle node."""

import heapq
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from workbench.core.estimates import Estimates
from workbench.core.loads import DEPTH_SECONDS, Load
from workbench.core.messages import Command, PolicyFailed
from workbench.core.model import Placement, Task
from workbench.core.models import Models, Work
from workbench.core.policies import DEFAULT, Option, Policy, is_built_in
from workbench.core.precedents import EXPRESS_USES, USES, Choices, Precedent, Precedents
from workbench.runs.trace import Reason

# How far down its queue a node looks for a task whose data it has.
_LOOK_AHEAD = 15
# Beyond this many, it pays to pass over the nodes that cannot win before comparing the rest.
_MANY_NODES = 5


class _Trial(NamedTuple):
    node: int
    variant: str
    began: float


class Placer:
    def __init__(
        self,
        loads: Sequence[Load],
        estimates: Estimates,
        models: Models,
        policy: Policy,
        commands: list[Command],
    ) -> None:
        self.policy, self.now = policy, 0.0
        self._loads, self._estimates, self._models = loads, estimates, models
        self._commands = commands
        # Heaps of the tasks that any idle node may take, by those nodes; and of the tasks that wait
        # for their variants to be timed, by those variants.
        self._pool: dict[tuple[int, ...], list[Placement]] = {}
        self._held: dict[Hashable, list[Placement]] = {}
        self._trials: dict[Task, _Trial] = {}
        self._precedents = Precedents()

    def waiting(self) -> Iterator[Placement]:
        for heap in (*self._pool.values(), *self._held.values()):
            yield from heap

    def count_waiting(self) -> int:
        return sum(map(len, (*self._pool.values(), *self._held.values())))

    def rank(self, task: Task) -> Placement:
        try:
            return Placement(task, float(self.policy.rank(task)))
        except Exception as error:
            self._dismiss_policy(error)
            return self.rank(task)

    def place_together(self, placements: Sequence[Placement]) -> None:
        for placement in sorted(placements):
            self.place(placement)
        self._estimates.promised.clear()

    def place(self, placement: Placement) -> None:
        task = placement.task
        if len(task.choices) == 1 and is_built_in(self.policy):
            self._assign(placement, next(iter(task.choices)))
        elif not self._follow_precedent(placement) and not self._try_to_place(placement):
            variants = tuple((node, work and work.variant) for node, work in task.choices.items())
            heapq.heappush(self._held.setdefault(variants, []), placement)

    def reconsider(self) -> list[Placement]:
        """Take out all the tasks that have no node yet, in order."""
        waiting = sorted(self.waiting())
        self._pool.clear()
        self._held.clear()
        return waiting

    def unplace(self, withdrawn: Sequence[Task]) -> list[Task]:
        """Give up, and return, the tasks that are not launched and these that no longer are."""
        placements = self.reconsider()
        for load in self._loads:
            placements += [load.take(0) for _ in range(len(load.queue))]
        tasks = [*withdrawn, *(placement.task for placement in placements)]
        for task in tasks:
            self._trials.pop(task, None)
        return tasks

    def note_end(self, task: Task) -> None:
        """Place the tasks that were held, now that more is known or a node has time."""
        self._trials.pop(task, None)
        for variants, heap in list(self._held.items()) if self._held else ():
            while heap and self._try_to_place(heap[0]):
                heapq.heappop(heap)
            if not heap:
                del self._held[variants]

    def precedent(self, choices: Choices) -> Precedent | None:
        return self._precedents.find(choices) if self._goes_by_finish else None

    def note_repeats(self, choices: Choices, tasks: int) -> None:
        """Count tasks that have followed their precedent on the express path."""
        if precedent := self.precedent(choices):
            precedent.uses += tasks
            if precedent.uses >= EXPRESS_USES:
                self._end_precedent(choices)

    def _end_precedent(self, choices: Choices) -> None:
        precedent = self._precedents.take(choices)
        if precedent.uses:
            self._models.note_placement(precedent.candidates, precedent.index, precedent.uses)

    def _follow_precedent(self, placement: Placement) -> bool:
        task = placement.task
        precedent = self.precedent(task.choices)
        if precedent is None:
            return False
        if precedent.uses >= USES or not self._estimates.is_resident(task, precedent.node):
            self._end_precedent(task.choices)
            return False
        precedent.uses += 1
        placement.reason, placement.options = Reason.REPEATED, precedent.options
        placement.estimate = precedent.options[precedent.index].duration
        self._loads[precedent.node].put(placement)
        return True

    @property
    def _goes_by_finish(self) -> bool:
        return type(self.policy).choose is Policy.choose

    def _try_to_place(self, placement: Placement) -> bool:
        task = placement.task
        nodes = usable = list(task.choices)
        sites = None
        if len(nodes) > _MANY_NODES and is_built_in(self.policy):
            sites = self._estimates.sites(task)
            nodes = usable = self._estimates.contenders(task, sites)
        candidates = self._candidates(task, nodes)
        wanted = self._models.trials(candidates) if self.policy.calibrates and nodes[1:] else []
        for index in wanted:
            node, variant = nodes[index], candidates[index][1].variant
            if len(self._trials_of(node, variant)) < self._loads[node].node.workers:
                self._trials[task] = _Trial(node, variant, self.now)
                placement.options = self._estimates.options(task, nodes, self.now)
                self._assign(placement, node, Reason.TRIAL)
                return True
        if wanted and not (usable := self._usable_meanwhile(task, [nodes[i] for i in wanted])):
            return False
        placement.options = self._estimates.options(task, usable, self.now, sites)
        chosen = self._ask(task, placement.options)
        if chosen is None:
            heapq.heappush(self._pool.setdefault(tuple(task.choices), []), placement)
        elif (
            wanted
            and self._goes_by_finish
            and placement.options[chosen].worker_free > DEPTH_SECONDS
        ):
            return False  # The trials under way may yet change the choice, and nothing is idle.
        else:
            self._assign(placement, usable[chosen])
            if self._goes_by_finish and not wanted and len(nodes) == len(task.choices):
                self._precedents.note(task, candidates, placement.options, chosen)
        return True

    def _candidates(self, task: Task, nodes: Iterable[int]) -> list[tuple[str, Work]]:
        works = task.choices
        return [(self._loads[node].node.make, work) for node in nodes if (work := works[node])]

    def _trials_of(self, node: int, variant: str) -> list[_Trial]:
        return [trial for trial in self._trials.values() if trial[:2] == (node, variant)]

    def _usable_meanwhile(self, task: Task, on_trial: Sequence[int]) -> list[int]:
        """Return the nodes that may take `task` while these are busy with their trials."""
        starts = [
            trial.began
            for node, work in task.choices.items()
            if work and node in on_trial and self._estimates.measured(node, work) is None
            for trial in self._trials_of(node, work.variant)
        ]
        if not starts:
            return list(task.choices)
        # Nothing is known of some node, but that its first task has taken this long so far.
        longest = max(2 * (self.now - min(starts)), DEPTH_SECONDS)
        return [
            node
            for node, work in task.choices.items()
            if (seconds := self._estimates.measured(node, work)) is not None
            and seconds <= longest
            and self._loads[node].backlog(self._loads[node].node.workers) < DEPTH_SECONDS
        ]

    def _ask(self, task: Task, options: Sequence[Option]) -> int | None:
        try:
            chosen = self.policy.choose(task, tuple(options))
            if chosen is not None and chosen not in options:
                raise TypeError(f"choose() must return one of its options or None, not {chosen!r}.")
            return None if chosen is None else options.index(chosen)
        except Exception as error:
            self._dismiss_policy(error)
            return self._ask(task, options)

    def _dismiss_policy(self, error: Exception) -> None:
        if is_built_in(self.policy):
            raise error
        self._commands.append(PolicyFailed(self.policy, error))
        self.policy = DEFAULT()

    def _assign(self, placement: Placement, node: int, reason: Reason = Reason.CHOSEN) -> None:
        task, load = placement.task, self._loads[node]
        placement.reason = reason
        for option in placement.options:
            if option.node == load.node.name:
                # Copies overlap kernels, so the slower of the two sets the pace.
                placement.estimate = max(option.duration + option.conversion, option.transfer)
                break
        else:
            placement.estimate = self._estimates.duration(node, task.choices[node])
        if len(task.choices) > 1:
            # Nodes of one make share their timings, so one of them stands for the rest.
            makes = {self._loads[other].node.make: other for other in task.choices}
            candidates = self._candidates(task, makes.values())
            self._models.note_placement(candidates, list(makes).index(load.node.make))
        self._estimates.promise(task, node)
        load.put(placement)

    def feed_idle_nodes(self) -> None:
        """Give each idle worker a task from the pool or a busy node, and then one to go on with."""
        if not self._pool and not self.policy.steals:
            return
        for tasks_per_worker in (1, 2):
            for node, load in enumerate(self._loads):
                while load.tasks < tasks_per_worker * load.node.workers:
                    if placement := self._from_pool(node):
                        self._assign(placement, node, Reason.IDLE)
                    elif tasks_per_worker == 1 and (placement := self._steal(node)):
                        self._assign(placement, node, Reason.STOLEN)
                    else:
                        break

    def _from_pool(self, node: int) -> Placement | None:
        open_to_it = [nodes for nodes in self._pool if node in nodes]
        if not open_to_it:
            return None
        nodes = min(open_to_it, key=lambda nodes: self._pool[nodes][0])
        placement = heapq.heappop(self._pool[nodes])
        if not self._pool[nodes]:
            del self._pool[nodes]
        return placement

    def _steal(self, thief: int) -> Placement | None:
        if not self.policy.steals:
            return None
        victims = [load for load in self._loads if load.movable and load.tasks > load.node.workers]
        for load in sorted(victims, key=lambda load: -load.queued_seconds):
            # From the far end, which its owner would reach last.
            for index in reversed(range(len(load.queue))):
                task = load.queue[index].task
                if thief in task.choices and task not in self._trials:
                    return load.take(index)
        return None

    def next_on(self, node: int) -> int:
        """Return the index in the queue of `node` of the task that it should start next."""
        queue = self._loads[node].queue
        best, least = 0, float("inf")
        if len(queue) == 1 or not self.policy.resident_first:
            return best
        for index, placement in enumerate(queue[:_LOOK_AHEAD]):
            if placement.rank == queue[0].rank:
                (lack,) = self._estimates.shortfalls(placement.task, [node])
                missing = sum(lack.missing.values())
                if not missing:
                    return index
                if missing < least:
                    best, least = index, missing
        return best

    def check(self) -> None:
        """Assert the invariants."""
        assert self._trials or not self._held, "nothing is timing these tasks"
        for nodes in self._pool:
            assert all(self._loads[node].tasks for node in nodes), "a node idles beside the pool"

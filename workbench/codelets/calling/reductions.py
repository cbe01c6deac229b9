"""`wb.Reduce`: private copies for the tasks, and the tree that merges them when the result is used.

There is a copy for each worker that can run the tasks, or on a cluster two. The first tasks each
start one, and later ones take whichever is free. The copies are rows of an ordinary array on which
the tasks commute, so memory limits, failures and recordings treat them like any other data.
"""

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from workbench.basics.boxes import overlap, whole
from workbench.basics.interrupts import uninterrupted
from workbench.codelets.calling import call
from workbench.codelets.calling.plan import Plan
from workbench.codelets.calling.recipe import Recipe
from workbench.codelets.calling.scratch import any_row, buffers_for, rows_like, with_buffers
from workbench.codelets.options import Options
from workbench.codelets.reducers import UFUNCS, Codelet, codelets_of
from workbench.data.handle import Handle
from workbench.data.store import Region, Share, Store
from workbench.engine.constants import HOST, Kind
from workbench.errors import DataError, NoWorkerError, TaskTooLargeError
from workbench.execution.arrays.holds import given_back, unwritten
from workbench.execution.executor import Executor
from workbench.execution.tasks.jobs import Job
from workbench.execution.tasks.submission import Refusal
from workbench.execution.tasks.task import Task
from workbench.modes import Mode, Reducer

_LARGE_BYTES = 2**20


Submit: TypeAlias = Callable[[Recipe, Sequence[Handle], Options], object]


class PrivateCopies:
    """Those of one target, for the tasks that one set of workers can run.

    `submit` gets the calls that start and merge them, which run `on` those workers if they can.
    """

    def __init__(
        self,
        target: Handle,
        reducer: Reducer,
        beside: Plan,
        nodes: Collection[int],
        options: Options,
        submit: Submit,
    ) -> None:
        self.target, self._submit = target, submit
        self._options, executor = Options(priority=options.priority), beside.executor
        start, merge = codelets_of(reducer, target)
        self.count = beside.workers_on(nodes) if target.size else 1
        may_leave = any(executor.machine.nodes[node].perishable for node in nodes)
        # A remote worker hears of its next turn only after a round trip, so it has two.
        self.count *= 2 if may_leave and self.count > 1 and target.nbytes < _LARGE_BYTES else 1
        self._array = rows_like(executor, target, self.count, f"private copies of {target.name}")
        self.store = self._array._store
        # A lone device takes its tasks in order, and then needs no wait on the host between them.
        self.mode = Mode.RW if self.count == 1 and list(nodes) != [HOST] else Mode.Commute
        # Those that have been used so far, and those that have been started since the last merge.
        self._rows = [first := self._array[0, 0]]
        self.started: list[Handle] = []
        # Given to several workers in turn, a start could wait behind another copy's long task.
        on = "cpu" if list(nodes) == [HOST] and len(beside.crew) != 1 else options.on
        self._start = _recipe(start, on, executor, first)
        # The merge comes later, when the nodes that the tasks were bound to may have left.
        self._merge = _recipe(merge, None if may_leave else on, executor, target, first)

    def start_one(self, after: tuple[Task, ...] = ()) -> None:
        if len(self._rows) == len(self.started):
            self._rows.append(self._array[len(self._rows), 0])
        copy = self._rows[len(self.started)]
        self._submit(self._start, [copy], replace(self._options, after=after))
        self.started.append(copy)

    @cached_property
    def together(self) -> tuple[Region, dict[int, Region]]:
        """All of them as one region, and each by its record, once there are no more to start."""
        return any_row(self._array, self.started)

    def merge(self) -> None:
        left, self.started = self.started, []
        # The call has only made sure that one copy fits beside the target.
        with contextlib.suppress(TaskTooLargeError):
            while len(left) > 1:
                for into, other in zip(left[::2], left[1::2], strict=False):
                    self._merge_two(into, other)
                left = left[::2]
        for last in left:
            self._merge_two(self.target, last)

    def _merge_two(self, into: Handle, other: Handle) -> None:
        handles = [into if mode.writes else other for mode in self._merge.modes]
        self._submit(self._merge, handles, self._options)


def _recipe(codelet: Codelet, on: str | None, executor: Executor, *handles: Handle) -> Recipe:
    """The first handle is the one written."""
    caller = codelet._caller
    arrays = sorted((p for p in caller.parameters if p.mode), key=lambda p: p.mode is Mode.R)
    given = {p.name: handle for p, handle in zip(arrays, handles, strict=True)}
    callee, values = codelet._callee.specialised((), given)
    try:
        recipe: Recipe = callee.constant().recipe(values, Options(on), executor)
        call.with_room(recipe, [value for value in values if isinstance(value, Handle)])
    except NoWorkerError:
        if on is None:
            raise
        return _recipe(codelet, None, executor, *handles)
    return recipe


class _Reduction:
    def __init__(self, target: Handle, reducer: Reducer) -> None:
        # The user's own handle must be free to go, which merges this and gives the array back.
        self.target = Handle(target._registry, target._store, None, target._box, target._axes)
        self.target._region()
        self.reducer = reducer
        codelets_of(reducer, target)  # If there are none, it must not be opened.
        self._copies: dict[Hashable, PrivateCopies] = {}
        self.after: tuple[Task, ...] = ()
        self._shares: list[dict[int, tuple[int, int]]] = []

    def give_copy(self, job: Job, access: int, recipe: Recipe, options: Options) -> Mode:
        """Point an access of `job` at a private copy, and return the mode to use it with."""
        plan, nodes = recipe.plan, job.ways.works
        if (key := (plan.crew, *nodes)) not in self._copies:
            made = PrivateCopies(self.target, self.reducer, plan, nodes, options, call.submit)
            self._copies[key], store = made, self.target._store
            if isinstance(how := self.reducer.how, str) and self.target._box == whole(store.shape):
                follows = store.root.last_position
                made.store.share = Share(store.id, self.target._axes, UFUNCS[how], follows)
        copies = self._copies[key]
        # Where neighbouring tiles have one owner, its tasks would each start a copy, and keep it.
        if copies.count > 1 and any(each.store.root.spread for each in job.regions):
            while len(copies.started) < copies.count:
                copies.start_one(self.after)
        if is_new := len(copies.started) < copies.count:
            copies.start_one(self.after)
        job.regions[access], mode = copies.started[-1]._region(), copies.mode
        if not is_new and copies.count > 1:
            (job.regions[access], by_record), mode = copies.together, Mode.Reduce
            job.private_copies = {**(job.private_copies or {}), access: by_record}
        # A wait for a task must know if it reduces into the user's own array.
        if not is_new and not self.target._store.is_lent:
            shares = shares_for(recipe, self.reducer, nodes)
            if self.target._address not in shares:
                self._shares.append(shares)
                shares[self.target._address] = job.regions[access].record.address, mode
        return mode

    def merge(self, position: int) -> None:
        for shares in self._shares:
            shares.pop(self.target._address, None)
        for copies in self._copies.values():
            if share := copies.store.share:
                share.merged_at = position
        for copies in self._copies.values():
            copies.merge()


def shares_for(
    recipe: Recipe, reducer: Reducer, nodes: Iterable[int]
) -> dict[int, tuple[int, int]]:
    """Return the accesses with which quick calls join open reductions, by their targets."""
    known = recipe.plan.executor.submitter.shares
    return known.setdefault((reducer, recipe.plan.crew, *nodes), {})


def submit(recipe: Recipe, handles: Sequence[Handle], options: Options) -> Task:
    """Submit any call, whether or not it has private copies."""
    hand_in = _submit_reducing if recipe.reducers else call.submit_job
    if Mode.Scratch not in recipe.modes:
        return call.submit(recipe, handles, options, hand_in)
    scratch = buffers_for(recipe, handles)

    def with_scratch(job: Job, recipe: Recipe, handles: Sequence[Handle], options: Options) -> Task:
        job.private_copies = {access: each.by_record for access, each in scratch.items()}
        for access, each in scratch.items():
            job.regions[access] = each.together
        return hand_in(job, recipe, handles, options)

    return call.submit(recipe, with_buffers(handles, scratch), options, with_scratch)


def _submit_reducing(job: Job, recipe: Recipe, handles: Sequence[Handle], options: Options) -> Task:
    with recipe.plan.executor.submitter.reducing:
        _use_private_copies(job, recipe, handles, options)
        task = call.submit_job(job, recipe, handles, options)
        for target in (handles[access] for access in recipe.reducers):
            target._store.last_share = task._column("serial")
            if target._store.is_lent:  # A wait for the task may have to bring it home.
                task._page.reduced.setdefault(task._index, []).append(target._id)
                target._store.set_piece_field(target._box, "last_change", task._column("serial"))
        return task


def _use_private_copies(
    job: Job, recipe: Recipe, handles: Sequence[Handle], options: Options
) -> None:
    """Replace the accesses of `job` that reduce. The caller holds the submitter's lock for it."""
    check_reduced(recipe, handles)
    modes = job.modes = list(job.modes)
    firsts: dict[_Reduction, int] = {}
    for access, reducer in recipe.reducers.items():
        target, executor = handles[access], recipe.plan.executor
        if _is_first_alone(target, reducer):
            with contextlib.suppress(Refusal):  # The task's own is explained.
                target._store.before_share = _last_writer(executor, target)
            modes[access] = Mode.RW
            continue
        reduction = _open(executor, target, reducer)
        first = firsts.setdefault(reduction, access)
        if first == access:
            modes[access] = reduction.give_copy(job, access, recipe, options)
        else:  # The same data given twice is one buffer.
            job.regions[access], modes[access] = job.regions[first], modes[first]
            if job.private_copies and first in job.private_copies:
                job.private_copies = {**job.private_copies, access: job.private_copies[first]}


def _is_first_alone(target: Handle, reducer: Reducer) -> bool:
    """The first of a row of tasks may combine with the target itself, and is often the only one."""
    store = target._store
    if store.is_lent or target._parent is not None or not isinstance(reducer.how, str):
        return False
    codelets_of(reducer, target)  # If there are none, a second task would be refused.
    is_whole = store.piece_count == 1
    return is_whole and not (store.root.whole.runs[0].first.reducing or _follows_first(store))


def _follows_first(store: Store) -> bool:
    """Say whether its last use was by a task that combined with it directly."""
    if store.piece_count != 1:
        return False
    piece = store.root.whole.runs[0].first
    return piece.writer.serial == store.last_share and not piece.readers.size


def _last_writer(executor: Executor, target: Handle) -> tuple[Task, ...]:
    """Large copies wait for it, or those of all the rounds of a loop could be started at once."""
    if target.nbytes < _LARGE_BYTES:
        return ()
    join = executor.submitter.errand(Kind.JOIN, target._region())
    return (Task(executor, *executor.submitter.submit(join)),)


def _open(executor: Executor, target: Handle, reducer: Reducer) -> _Reduction:
    submitter, store, box = executor.submitter, target._store, target._box
    found = submitter.reductions.get(store, {}).get(box)
    if isinstance(found, _Reduction) and (found.reducer, found.target.shape) == (
        reducer,
        target.shape,
    ):
        return found
    if store.root.given_back:
        raise given_back(target)
    if not store.state(box)[1]:
        raise unwritten(target)
    reduction = _Reduction(target, reducer)
    if found or store.is_reducing(box):
        submitter.merge_reductions(store, box)
    # The copies wait for what the first task waits for, and not for that task.
    is_second = _follows_first(store)
    reduction.after = store.before_share if is_second else _last_writer(executor, target)
    with uninterrupted():
        submitter.reductions.setdefault(store, {})[box] = reduction
        store.set_piece_field(box, "reducing", 1)
        store.reductions += 1
        if store.root.crowded:  # Its readers would not see that a merge must come first.
            submitter.submit(submitter.errand(Kind.JOIN, target._region()))
    return reduction


def check_reduced(recipe: Recipe, handles: Sequence[Handle]) -> None:
    for access, reducer in recipe.reducers.items():
        target = handles[access]
        for index, other in enumerate(handles):
            if other._store is target._store and overlap(other._box, target._box):
                alike = other._box == target._box and other.shape == target.shape
                if not alike or recipe.reducers.get(index) != reducer:
                    raise DataError(
                        f"{target.name!r} is reduced, and the same call uses {other.name!r} in "
                        "another way. A task sees only its own share of a reduction: pass a copy."
                    )

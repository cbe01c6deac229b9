"""Submitting a recipe on some handles."""

import contextlib
import itertools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence

from workbench.basics.boxes import overlap
from workbench.codelets.calling.binding import overlap_error
from workbench.codelets.calling.recipe import Recipe
from workbench.codelets.options import Options
from workbench.data.handle import Handle
from workbench.engine.constants import ANY_COPY, CLOSED, HOST, OVERLAP, UNWRITTEN
from workbench.engine.language.primitives import WORD
from workbench.errors import DataError
from workbench.execution import blas
from workbench.execution.arrays.holds import given_back, unwritten
from workbench.execution.arrays.sizes import fitting
from workbench.execution.log.pages import Page
from workbench.execution.tasks.jobs import Job
from workbench.execution.tasks.submission import Refusal
from workbench.execution.tasks.task import Task
from workbench.models.descriptions import kind_of
from workbench.models.models import Work
from workbench.modes import Mode

_NO_LOCK = contextlib.nullcontext()
# The check of a first task needs the GIL. A loop that kept it would make thousands of slow calls.
_PAUSE_US = 20_000
_BYTES_FOR_A_GPU = 2**18


def submit(
    recipe: Recipe,
    handles: Sequence[Handle],
    options: Options,
    hand_in: Callable[[Job, Recipe, Sequence[Handle], Options], Task] | None = None,
) -> Task:
    """`hand_in` takes the place of `submit_job`."""
    plan, choices = recipe.plan, with_room(recipe, handles)
    if recipe.uses_gpu_objects:
        wait_for_current_stream()
    for each in (recipe.rivals or [recipe]) if recipe.forms else ():
        check_layouts(each, handles)
    for handle in handles if plan.executor.debug else ():
        handle._store.check_mirror(handle._box)
    prepare_inputs(recipe, handles, options)
    regions = [handle._region().for_task() for handle in handles]
    job = recipe.job(regions, recipe.ways_among(choices), options.priority)
    hand_in = hand_in or submit_job
    if not _add_checks(job, recipe):
        return hand_in(job, recipe, handles, options)
    task, engine = hand_in(job, recipe, handles, options), plan.executor.engine
    if not engine.state.stepping and recipe.is_worth_a_pause():
        engine.wait_for_row(task._page.row_address(task._index), _PAUSE_US)
    return task


def _add_checks(job: Job, recipe: Recipe) -> bool:
    """Say whether any of its variants has yet to pass a first task."""
    if not (checking := recipe.checking()):
        return False
    job.call, job.needs_python = checking.pop(HOST, job.call), True
    job.launchers, job.in_python = {**job.launchers, **checking}, bool(checking)
    return True


def _with_rivals(job: Job, recipe: Recipe) -> tuple[list[Job], bytes]:
    """Return the jobs of the rivals but the first, for which `job` stands, and the scalars."""
    room, records = recipe.rival_records(job.ways)
    jobs, words = [job], list[int]()
    for each, ways in zip(recipe.rivals[1:], job.ways.rivals[1:], strict=True):
        jobs.append(own := each.job(job.regions, ways, job.priority))
        own.modes, own.private_copies = job.modes, job.private_copies
        own.value = job.value
        _add_checks(own, each)
    for own, (plan, entry, label, _, _, *place) in zip(jobs, records, strict=True):
        token = recipe.plan.executor.submitter.name(own)
        words += (plan, 0 if own.call else entry, label, token, own.in_python, *place)
    scalars = b"".join(each.scalars for each in recipe.rivals)
    return jobs[1:], bytes(room * WORD) + scalars + struct.pack(f"{len(words)}q", *words)


def prepare_inputs(recipe: Recipe, handles: Sequence[Handle], options: Options) -> None:
    """Submit the halos and the fills that a call's handles need."""
    for handle, mode in zip(handles, recipe.modes, strict=True):
        if handle._padded is not None:
            if mode.reads:
                handle._prepare(beside(recipe, options.on, 0), options.priority)
        elif mode.reads and handle._store.may_need_fill(handle._box):
            handle._prepare(beside(recipe, options.on, handle._store.nbytes), options.priority)


def beside(recipe: Recipe, on: object, new_bytes: int) -> object:
    """Return the `on` for a task that makes an input of this call, in new data of this size."""
    machine, nodes = recipe.plan.executor.machine, list(recipe.choices)
    # New data has no place to follow, and a GPU is where a call on much of it will be wanted.
    if new_bytes >= _BYTES_FOR_A_GPU:
        nodes = [node for node in nodes if machine.nodes[node].is_gpu] or nodes
    kinds = {kind_of(machine.nodes[node].name) for node in nodes}
    return on or (kinds.pop() if len(kinds) == 1 else None)


def wait_for_current_stream() -> None:
    """A task's stream follows no other, so what the caller has enqueued must end first."""
    if cupy := sys.modules.get("cupy"):
        cupy.cuda.get_current_stream().synchronize()


def with_room(recipe: Recipe, handles: Sequence[Handle]) -> Mapping[int, Work]:
    """Return the recipe's choices that can hold the call's data. Raise if none can."""
    plan, choices = recipe.plan, recipe.choices
    machine = plan.executor.machine
    if not recipe.forms and recipe.size <= machine.least_limit:
        return choices
    private = [at for at, mode in enumerate(recipe.modes) if mode & ANY_COPY]
    return fitting(machine, plan.name, choices, handles, recipe.forms, private, recipe.strided)


def submit_job(job: Job, recipe: Recipe, handles: Sequence[Handle], options: Options) -> Task:
    plan = recipe.plan
    executor = plan.executor
    if plan.may_call_blas:
        blas.limit.impose(executor.engine)
    try:
        entry, scalars = 0 if job.call else plan.address, recipe.scalars
        if recipe.rivals:
            job.rivals, scalars = _with_rivals(job, recipe)
        with executor.tags.lock if options.after else _NO_LOCK:
            rows = _rows_before(recipe, options) if options.after else []
            after = [page.row_address(index) for page, index in rows]
            page, index = executor.submitter.submit(
                job, entry, scalars, after, options.flops, plan.next_worker()
            )
    except Refusal as refusal:
        raise _explain(refusal, handles, recipe.modes) from None
    if plan.may_call_blas:  # An idle runtime may have lifted it in between.
        blas.limit.impose(executor.engine)
    return Task(executor, page, index, job.value)


def _rows_before(recipe: Recipe, options: Options) -> list[tuple[Page, int]]:
    executor = recipe.plan.executor
    rows: list[tuple[Page, int]] = []
    for earlier in options.after:
        if not isinstance(earlier, Task):
            rows += filter(None, [executor.tags.row(earlier)])
        elif earlier._executor is executor:
            rows.append((earlier._page, earlier._index))
        else:
            raise ValueError("after= names a task of another runtime. Wait for that task instead.")
    return rows


def check_layouts(recipe: Recipe, handles: Sequence[Handle]) -> None:
    for forms in recipe.forms.values():
        uses = itertools.combinations(zip(handles, recipe.modes, forms, strict=True), 2)
        for (a, first, one), (b, second, other) in uses:
            same = a._store is b._store and a._box == b._box
            if same and one is not other and (first.writes or second.writes):
                raise DataError(
                    f"{a.name!r} is given twice in different layouts, and is written. Ask for the "
                    "same layout for both parameters, or pass a copy."
                )


def check_overlaps(handles: Sequence[Handle], modes: Sequence[Mode]) -> None:
    for at, (written, mode) in enumerate(zip(handles, modes, strict=True)):
        for index, other in enumerate(handles) if mode.writes else ():
            is_another = other._store is written._store and other._box != written._box
            if is_another and overlap(other._box, written._box):
                raise overlap_error(*(handles[i].name for i in sorted((at, index)))) from None


def _explain(refusal: Refusal, handles: Sequence[Handle], modes: Sequence[Mode]) -> Exception:
    if refusal.code == CLOSED:
        return ValueError("The runtime has been closed. Register the data with a new one.")
    if refusal.code == UNWRITTEN:
        return unwritten(handles[refusal.access])
    if refusal.code == OVERLAP:
        check_overlaps(handles, modes)
    return given_back(handles[refusal.access])

"""`wb.Scratch`: a buffer for each worker, of which a task gets whichever is free when it starts.

As the private copies of a reduction, they are the rows of an array on which the tasks commute.
Nothing reads them, so they are never moved.
"""

from collections.abc import Hashable, Mapping, Sequence

from workbench.codelets.calling.recipe import Recipe
from workbench.data.handle import Handle, forms_by_role
from workbench.data.store import Region
from workbench.execution.arrays.holds import given_back
from workbench.execution.executor import Executor
from workbench.modes import Mode

# Small copies are kept this far apart, so that no two workers write to one line of the cache.
_CACHE_LINES_BYTES = 128


def rows_like(executor: Executor, like: Handle, count: int, name: str) -> Handle:
    """Return new data of which `[i, 0]` is the private copy `i`."""
    spacing = -(-_CACHE_LINES_BYTES // max(like.nbytes, 1))
    return executor.registry.empty((count, spacing, *like.shape), like.dtype, name)


def any_row(rows: Handle, copies: Sequence[Handle]) -> tuple[Region, dict[int, Region]]:
    """Return the region for a task that may have any of the copies, and each by its record."""
    store, each = rows._store, [copy._region() for copy in copies]
    for region in each:
        store.set_piece_field(region.area.box, "private_copy", region.record)
    column = rows[:, 0]
    together = store.region(column._box, column._axes, dense=False)
    return together, {region.record.address: region for region in each}


class Buffers:
    def __init__(self, executor: Executor, like: Handle, count: int) -> None:
        rows = rows_like(executor, like, count, f"scratch like {like._store.name}")
        self.copies = [rows[index, 0] for index in range(count)]
        self.together, self.by_record = any_row(rows, self.copies)
        self.address = self.together.record.address
        rows._store.pieces_of(self.together)  # No join may outdate the records.


def key_of(recipe: Recipe, access: int, handle: Handle) -> Hashable:
    return handle.shape, access, recipe.plan.crew, *recipe.choices


def buffers_for(recipe: Recipe, handles: Sequence[Handle]) -> dict[int, Buffers]:
    """Return those of each scratch access. They last as long as the array that was given."""
    executor, found = recipe.plan.executor, {}
    workers = recipe.plan.workers_on(recipe.choices)
    for access, (handle, mode) in enumerate(zip(handles, recipe.modes, strict=True)):
        if mode is Mode.Scratch:
            if handle._store.root.given_back:
                raise given_back(handle)
            known, key = handle._store.scratch, key_of(recipe, access, handle)
            # This is all that a quick call needs of it, so it need not be a region in use.
            handle._form = forms_by_role(executor.registry.form(handle))[handle._role]
            if key not in known:
                known[key] = Buffers(executor, handle, workers if handle.size else 1)
            found[access] = known[key]
    return found


def with_buffers(handles: Sequence[Handle], scratch: Mapping[int, Buffers]) -> list[Handle]:
    """Return what a task really uses, with the first copy standing for whichever it gets."""
    return [scratch[at].copies[0] if at in scratch else each for at, each in enumerate(handles)]

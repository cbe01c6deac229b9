"""`wb.Reduce` spelled out as calls on private copies, so that it can be part of a bundle."""

import copy
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

from workbench.basics.boxes import overlap
from workbench.codelets.calling.entrance import entrance_to
from workbench.codelets.calling.reductions import check_reduced
from workbench.codelets.codelet import Codelet
from workbench.codelets.graphs.calls import Call, Entry
from workbench.codelets.options import Options
from workbench.codelets.reducers import codelets_of
from workbench.data.handle import Handle
from workbench.data.store import Store
from workbench.engine.constants import HOST
from workbench.errors import NoWorkerError
from workbench.modes import Mode, Reducer

# The graph keeps its private copies, so larger ones are better made when they are needed.
_LARGEST_BYTES = 2**16
# No two workers should write to one line of the cache.
_CACHE_LINES_BYTES = 128


@dataclass(eq=False)
class _Copies:
    """The private copies of one target on one node, each with the calls that start and merge it."""

    target: Handle
    handles: list[Handle]
    starts: list[Call]
    merges: list[Call]
    # The calls that have used them since they were last merged.
    uses: int = 0
    # The calls on them, by the call that each stands for and the copies that it has.
    rewritten: dict[Hashable, Call] = field(default_factory=dict)


def check_reductions(call: Call) -> None:
    """Raise now what the reductions of `call` would raise in the middle of a launch."""
    check_reduced(call.recipe, call.handles)
    for access, reducer in call.recipe.reducers.items():
        target = other = call.handles[access]
        start, merge = codelets_of(reducer, target)
        if 2 * target.nbytes > call.executor.machine.least_limit:
            other = call.executor.custody.empty(target.shape, target.dtype, "a private copy")
        _call(start, Options(), call, other)
        _call(merge, Options(), call, target, other)


def spell_out(entries: Sequence[Entry], unbundled: Collection[Call]) -> list[Entry]:
    writer = _Writer()
    for entry in entries:
        if isinstance(entry, Call):
            writer.add(entry, may_bundle=entry not in unbundled)
        else:
            writer.entries.append(entry)
    writer.merge_all()
    return writer.entries


class _Writer:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._copies: dict[Hashable, _Copies | None] = {}
        self._open: dict[Store, dict[_Copies, None]] = {}

    def add(self, call: Call, *, may_bundle: bool) -> None:
        found = self._copies_for(call) if may_bundle and call.recipe.reducers else {}
        for access, handle in enumerate(call.handles) if self._open else ():
            for copies in list(self._open.get(handle._store, ())):
                if copies is not found.get(access) and overlap(copies.target._box, handle._box):
                    self._merge(copies)
        if found:
            turns = {copies: self._take_turn(copies) for copies in dict.fromkeys(found.values())}
            rewritten, key = next(iter(turns)).rewritten, (call, *turns.values())
            if key not in rewritten:
                handles = {at: copies.handles[turns[copies]] for at, copies in found.items()}
                rewritten[key] = _on_copies(call, handles)
            call = rewritten[key]
        self.entries.append(call)

    def merge_all(self) -> None:
        for copies in [copies for each in self._open.values() for copies in each]:
            self._merge(copies)

    def _merge(self, copies: _Copies) -> None:
        self.entries += copies.merges[: copies.uses]
        copies.uses = 0
        del self._open[copies.target._store][copies]

    def _take_turn(self, copies: _Copies) -> int:
        self._open.setdefault(copies.target._store, {})[copies] = None
        self.entries += copies.starts[copies.uses : copies.uses + 1]
        copies.uses += 1
        return (copies.uses - 1) % len(copies.handles)

    def _copies_for(self, call: Call) -> dict[int, _Copies]:
        """Return those of each access that reduces, or none if any of them cannot have such."""
        (node, *others), found = call.choices, {}
        if others or not call.can_bundle_on(node) or call.executor.machine.disk:
            return {}
        for access, reducer in call.recipe.reducers.items():
            target = call.handles[access]
            key = (target._region(), reducer, node, call.recipe.plan.worker)
            if key not in self._copies:
                self._copies[key] = _make_copies(call, target, reducer, node)
            if (copies := self._copies[key]) is None:
                return {}
            found[access] = copies
        return found


def _make_copies(call: Call, target: Handle, reducer: Reducer, node: int) -> _Copies | None:
    if not 0 < target.nbytes <= _LARGEST_BYTES:
        return None
    executor = call.executor
    count = executor.cpus if node == HOST and not call.recipe.plan.worker else 1
    shape = (count, -(-_CACHE_LINES_BYTES // target.nbytes), *target.shape)
    array = executor.custody.empty(shape, target.dtype, f"private copies of {target.name}")
    handles = [array[index, 0] for index in range(count)]
    on = call.options.on or ("cpu" if node == HOST else executor.devices[node - 1].name)
    options, (start, merge) = Options(on, call.options.priority), codelets_of(reducer, target)
    try:
        starts = [_call(start, options, call, each) for each in handles]
        merges = [_call(merge, options, call, target, each) for each in handles]
    except NoWorkerError:
        return None
    return _Copies(target, handles, starts, merges)


def _call(codelet: Codelet, options: Options, beside: Call, *handles: Handle) -> Call:
    """The first handle is the one written."""
    caller = codelet._caller
    arrays = sorted((p for p in caller.parameters if p.mode), key=lambda p: p.mode is Mode.R)
    given = {p.name: handle for p, handle in zip(arrays, handles, strict=True)}
    made = Call.of(
        caller, entrance_to(caller), options, caller.prepare(options, (), given, beside.executor)
    )
    made.values = None  # The codelet's entrance will lead to its later variants.
    return made


def _on_copies(call: Call, copies: dict[int, Handle]) -> Call:
    recipe = copy.copy(call.recipe)
    # A device takes its tasks in order, and then needs no wait on the host between them.
    mode = Mode.Commute if HOST in call.choices else Mode.RW
    recipe.modes = [mode if at in copies else own for at, own in enumerate(recipe.modes)]
    recipe.reducers = {}
    handles = [copies.get(at, handle) for at, handle in enumerate(call.handles)]
    return replace(call, values=None, recipe=recipe, handles=handles)

"""`wb.Reduce` spelled out as calls on private copies, so that it can be part of a bundle."""

import copy
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from workbench.basics.boxes import overlap
from workbench.codelets.calling.recipe import Recipe
from workbench.codelets.calling.reductions import PrivateCopies, Submit
from workbench.codelets.graphs.calls import Call, Entry
from workbench.codelets.options import Options
from workbench.data.handle import Handle
from workbench.data.store import Store
from workbench.engine.constants import HOST

# The graph keeps its private copies, so larger ones are better made when they are needed.
_LARGEST_BYTES = 2**16


def private_copies(call: Call, access: int, submit: Submit) -> PrivateCopies:
    options, (node, *others) = call.options, call.choices
    if not (options.on or others or node == HOST):  # Then they can be in the same bundle.
        options = replace(options, on=call.executor.device_at(node).name)
    target, reducer = call.handles[access], call.recipe.reducers[access]
    return PrivateCopies(target, reducer, call.recipe.plan, call.choices, options, submit)


def spell_out(entries: Sequence[Entry], unbundled: Collection[Call]) -> list[Entry]:
    writer = _Writer()
    for entry in entries:
        if isinstance(entry, Call):
            writer.add(entry, may_bundle=entry not in unbundled)
        else:
            writer.merge_before(entry.handles if entry.writes else (), {})
            writer.entries.append(entry)
    writer.merge_all()
    return writer.entries


class _Writer:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._copies: dict[Hashable, PrivateCopies] = {}
        # Those that have yet to be merged, each with the number of calls that have used them.
        self._open: dict[Store, dict[PrivateCopies, int]] = {}
        self._made: dict[Hashable, Call] = {}

    def add(self, call: Call, *, may_bundle: bool) -> None:
        found = self._copies_for(call) if may_bundle and call.recipe.reducers else {}
        self.merge_before(call.handles, found)
        if found:
            taken = {copies: self._next_of(copies) for copies in dict.fromkeys(found.values())}
            if (key := (call, *(each._region() for each in taken.values()))) not in self._made:
                self._made[key] = _on_copies(call, found, taken)
            call = self._made[key]
        self.entries.append(call)

    def merge_before(self, handles: Sequence[Handle], found: dict[int, PrivateCopies]) -> None:
        """Merge the reductions into any of these handles, but for those that go on."""
        for access, handle in enumerate(handles) if self._open else ():
            for copies in list(self._open.get(handle._store, ())):
                if copies is not found.get(access) and overlap(copies.target._box, handle._box):
                    del self._open[handle._store][copies]
                    copies.merge()

    def merge_all(self) -> None:
        for each in self._open.values():
            for copies in each:
                copies.merge()
        # They refer to this, and a cycle would keep the graph's handles until a collection.
        self._open, self._copies = {}, {}

    def _submit(self, recipe: Recipe, handles: Sequence[Handle], options: Options) -> None:
        if (key := (recipe, *(handle._region() for handle in handles))) not in self._made:
            self._made[key] = Call(recipe, handles, options)
        self.entries.append(self._made[key])

    def _next_of(self, copies: PrivateCopies) -> Handle:
        uses = self._open.setdefault(copies.target._store, {})
        earlier = uses.get(copies, 0)
        uses[copies] = earlier + 1
        if earlier < copies.count:
            copies.start_one()
        return copies.started[earlier % copies.count]

    def _copies_for(self, call: Call) -> dict[int, PrivateCopies]:
        """Return those of each access that reduces, or none if any of them cannot have such."""
        (node, *others), found = call.choices, {}
        if others or not call.can_bundle_on(node) or call.executor.machine.disk:
            return {}
        for access, reducer in call.recipe.reducers.items():
            target = call.handles[access]
            if not 0 < target.nbytes <= _LARGEST_BYTES:
                return {}
            key = (target._region(), reducer, node, call.recipe.plan.crew)
            if key not in self._copies:
                self._copies[key] = private_copies(call, access, self._submit)
            found[access] = self._copies[key]
        return found


def _on_copies(
    call: Call, found: dict[int, PrivateCopies], taken: dict[PrivateCopies, Handle]
) -> Call:
    recipe, handles = copy.copy(call.recipe), list(call.handles)
    recipe.modes, recipe.reducers = list(recipe.modes), {}
    for access, copies in found.items():
        handles[access], recipe.modes[access] = taken[copies], copies.mode
    return replace(call, written=None, recipe=recipe, handles=handles)

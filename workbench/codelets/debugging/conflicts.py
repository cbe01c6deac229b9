"""Putting a task's data to the search for conflicts between a parallel loop's iterations."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from workbench.codelets.calling.arguments import Arguments
from workbench.codelets.debugging.uses import Use, address, uses_of
from workbench.codelets.parallel import tree
from workbench.codelets.parallel.host import races
from workbench.codelets.parallel.host.entries import accesses_of
from workbench.codelets.parallel.variant import translation_of
from workbench.codelets.remote.shipped import call_entry, callable_entry
from workbench.codelets.variant import Variant
from workbench.modes import Array


class Search(NamedTuple):
    """`is_for_aliases` says that this call gives the same data twice, where that may matter."""

    program: tree.Program
    uses: dict[tuple[str, str | None] | None, Use]
    run: Callable[[Sequence[Array]], None]
    is_for_aliases: bool

    def __call__(self, buffers: Sequence[Any], read: Callable[[Use], Array]) -> None:
        """`read` returns a copy of a buffer."""
        program, copies = self.program, dict[object, Array]()
        places = {key: address(use.slot.pick(buffers)) for key, use in self.uses.items()}
        pairs = [(a, b) for a, b in program.apart if places[a.origin] == places[b.origin]]
        if not (program.doubtful or pairs):
            return
        arrays = {}
        for key, use in self.uses.items():
            if (same := (places[key], use.slot.shape, use.slot.dtype)) not in copies:
                copies[same] = read(use).reshape(use.slot.shape)
            arrays[key] = copies[same]
        log = races.new_log(program, {array for pair in pairs for array in pair})
        with contextlib.suppress(Exception):  # The real run will fail in the same way.
            self.run([*arrays.values(), log])
        given = {array: arrays[array.origin] for array in program.arrays}
        if conflict := races.find_conflict(program, log, given):
            raise RuntimeError(conflict)


def search_for(arguments: Arguments, variant: Variant) -> Search | None:
    """Return the search for a call, if it could find anything."""
    usage = variant.sees(arguments.plan.usage)
    if not (found := translation_of(variant, usage, checked=True)):
        return None
    (origin, program), accesses = found, accesses_of(usage)
    uses = dict(zip(accesses, uses_of(arguments, variant), strict=True))
    slots = [(uses[a.origin].slot, uses[b.origin].slot) for a, b in program.apart]
    given = [handle for handle, _ in arguments.handles]
    pairs = [(given[a.access], given[b.access]) for a, b in slots if a.part == b.part]
    is_for_aliases = any(a._store is b._store and a._box == b._box for a, b in pairs)
    if not (program.doubtful or is_for_aliases or (pairs and arguments.plan.executor.debug)):
        return None
    if variant.verification.passed and not (is_for_aliases or arguments.plan.executor.debug):
        return None
    entry = origin.translated_entry(program, usage, races.LOGGING)
    run = partial(call_entry, callable_entry(entry), arguments.packed_scalars(entry))
    return Search(program, uses, run, is_for_aliases)

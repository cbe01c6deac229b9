"""Taking the values of a snapshot's globals, and what must hold for them to be current."""

import types
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from workbench.codelets.python import bytecode, values
from workbench.codelets.python.bindings import UNBOUND, Binding, Live, Place
from workbench.codelets.python.guards import FROZEN, Guard, guard_of
from workbench.codelets.python.origins import is_installed
from workbench.codelets.python.snapshot import Snapshot
from workbench.codelets.python.specialised import Specialised
from workbench.data.locks import WriteLock, is_registered, own_view
from workbench.errors import DataError


@dataclass
class Watch:
    # None until the values have been taken.
    bindings: list[Binding] | None = None
    # The globals that each call passes.
    live: dict[Live, Binding] = field(default_factory=dict)
    # By name, the data that the tasks have a copy of.
    copies: dict[str, object] = field(default_factory=dict)
    # The names of the data that they evidently change, and so share with the caller.
    shared: Sequence[str] = ()
    on_gpu: bool = False
    guard: Guard = field(default_factory=Guard)

    def changed(self) -> list[Binding]:
        return [binding for binding in self.bindings or () if not binding.holds()]


def take_values(snapshot: Snapshot, live: Mapping[Place, Live]) -> Watch:
    """Give the snapshot its own copy of the data that it reads."""
    watch, bindings = Watch([]), dict[Place, Binding]()
    members = list(snapshot.family.values())
    if is_installed(snapshot.function):  # It may have been given one of the user's functions.
        members = [member for member in members if not is_installed(member.function)]
        if not (members and isinstance(snapshot, Specialised)):
            return watch
    changed = {
        binding.key: binding.value
        for member in members
        for binding, _, _ in member.sites
        if not snapshot.for_numba
        and values.is_data(binding.value)
        and bytecode.changes_in_place(member.code, binding.key, binding.value)
    }
    watch.shared = [*changed, *(name for member in members for name in member.nonlocals())]
    shared = set(map(id, changed.values()))
    for member in members:
        for binding, table, key in member.sites:
            watch.on_gpu |= values.is_on_gpu(binding.value)
            if id(binding.value) in shared or binding.value is UNBOUND:
                bindings[binding.place] = binding
            elif stand_in := live.get(binding.place):
                table[key], watch.live[stand_in] = stand_in, binding._replace(value=None)
            else:
                bindings[binding.place] = binding._replace(contents=values.Contents(binding.value))
                if values.is_data(binding.value):
                    hold = partial(_hold, snapshot, binding.key)
                    table[key] = watch.copies[binding.key] = values.by_value(table[key], hold)
        function, member.sites = member.function, []
        for name in ("__code__", *["__defaults__"] * bool(function.__defaults__)):
            bindings[id(function), name] = Binding(function, name, getattr(function, name))
    if not snapshot.for_numba:
        watch.guard = guard_of(snapshot.values(), [member.code for member in members])
    # A change to one of those is sent to remote workers anew.
    watch.bindings = [*watch.guard, *bindings.values()]
    return watch


def take_argument(value: object) -> object:
    """Return a copy of an argument, in which each of the user's functions has its own globals."""
    return values.by_value(value, _with_own_globals)


def _with_own_globals(leaf: object) -> object:
    if not isinstance(leaf, types.FunctionType) or is_installed(leaf) or hasattr(leaf, FROZEN):
        return None
    snapshot = Snapshot(leaf, for_numba=False)
    if any(bytecode.assignments(member.code) for member in snapshot.family.values()):
        return None
    guard = take_values(snapshot, {}).guard
    setattr(function := snapshot.rebuild(), FROZEN, guard)
    # Its large arrays stay locked for as long as the snapshot lives.
    weakref.finalize(function, id, snapshot).atexit = False
    return function


def _hold(snapshot: Snapshot, name: str, leaf: Any) -> object:
    """Lock an array that is too large to compare at each call, for as long as it is needed."""
    if values.is_table(leaf) and not values.is_data(leaf):
        return leaf
    if not values.is_large(leaf):
        return None
    if is_registered(leaf):
        raise DataError(
            f"{snapshot.code.co_name} uses the global {name!r}, whose array is registered, so "
            "tasks could change it unseen. Pass its handle as an argument."
        )
    view, lock = own_view(leaf), WriteLock(leaf, constant=True)
    weakref.finalize(snapshot, lock.release).atexit = False
    lock.acquire()
    return view

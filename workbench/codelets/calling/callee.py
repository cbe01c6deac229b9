"""Keeping a codelet's variants up to date with their globals.

A `Caller` is one state of a codelet, in which nothing changes. Each call first checks that the
names which the variants use still stand for what they did, and otherwise a new state is made.

A call with tuples, `None`s, strings or functions goes to a *specialisation*: a callee of its own,
whose variants are for such calls alone, and whose parameters are all plain.
"""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from workbench.basics.forks import free_locks
from workbench.codelets.calling import entrance
from workbench.codelets.calling.binding import bind
from workbench.codelets.calling.caller import Caller
from workbench.codelets.calling.specialising import Flattened, Flattener
from workbench.codelets.options import Options
from workbench.codelets.parameters import Parameter
from workbench.codelets.python import values
from workbench.codelets.python.bindings import LIVE, Binding, Live, Place
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.late import ValuesNeeded, after_waiting, tasks_in
from workbench.codelets.variant import Variant
from workbench.codelets.variants import Variants
from workbench.errors import CompileError
from workbench.execution.runtimes import runtime
from workbench.execution.tasks.task import Task

_SPECIALISATIONS_KEPT = 64
_renewing = threading.RLock()
os.register_at_fork(after_in_child=lambda: free_locks(_renewing))


class _State(NamedTuple):
    caller: Caller
    bindings: Sequence[Binding] = ()
    # Those of its hidden parameters, and the variants that use each.
    live: Sequence[tuple[Binding, Sequence[FunctionVariant]]] = ()

    def holds(self) -> bool:
        for binding in self.bindings:
            if not binding.holds():
                return False
        return not self.live or all(v.can_pass(b.now()) for b, users in self.live for v in users)


class Callee:
    def __init__(self, name: str, variants: Variants) -> None:
        self.name, self.variants = name, variants
        # The state for calls, and one with no live globals for those who give every argument.
        self._calling: _State | None = None
        self._constant: _State | None = None
        # By target and label, the globals that are passed at each call. None if numba refused that.
        self._live: dict[object, dict[Place, Live] | None] = {}
        self._names: dict[Place, Live] = {}
        self._module: Binding | None = None
        self._entrance: Callable[[], FunctionType | None] = lambda: None
        self._flattener: Flattener | None = None
        # Each with what its calls have in common.
        self._specialisations: dict[Hashable, tuple[Callee, Flattened]] = {}
        self._latest: Callee | None = None
        # The state that the entrance leads to.
        self._led: _State | None = None
        # Whether it repeats recorded calls, whose arguments have been flattened already.
        self._is_flat = False

    @classmethod
    def fixed(cls, caller: Caller) -> "Callee":
        made = cls(caller.name, Variants(caller.parameters, caller.variants))
        made._calling = made._constant = _State(caller)
        made._is_flat = caller._pinned is not None
        return made

    def open(self) -> entrance.Entrance:
        function = entrance.new_entrance(self.submit)
        # It refers to this, and a cycle would keep the plans until a collection.
        self._entrance = weakref.ref(function)
        if self._calling:
            self._lead()
        return function

    def _lead(self) -> None:
        routes = []
        for callee, call in [*self._specialisations.values(), (self, Flattened({}, [], []))]:
            callee._led = state = callee._calling
            if state:
                live = [binding for binding, _ in state.live]
                given = call.structures, call.constants
                routes.append(entrance.Route(state.caller, state.bindings, live, *given))
        if function := self._entrance():
            entrance.lead(function, self.variants.parameters, routes)

    def add(self, variant: Variant) -> None:
        with _renewing:
            self.variants.add(variant)
            self._live.pop((variant.target, variant.label), None)
            self._forget_specialisations()
            self._forget()

    def _forget_specialisations(self) -> None:
        self._flattener, self._specialisations, self._latest = None, {}, None

    def _forget(self) -> None:
        self._calling = self._constant = None
        if function := self._entrance():
            entrance.close_shortcuts(function)

    def follow_reloads(self, namespace: dict[str, Any]) -> None:
        """If this module is reloaded, become the codelet that takes the place of this one."""
        if namespace.get("__spec__") and namespace.get("__name__") != "__main__":
            self._module = Binding(namespace, "__spec__", namespace["__spec__"])

    def submit(self, options: Options, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Task:
        with _renewing:
            state = self._current()
            callee, given = self._taker(args, kwargs)
            state = state if callee is self else callee._current()
            if callee._led is not state or self._led is not self._calling:
                self._lead()
        try:
            return callee._submit(state, options, given)
        except ValuesNeeded:
            executor = state.caller._pinned or runtime()._executor
            options = options.following(t for t in tasks_in(given, Task) if t._executor is executor)
            is_waiting = True
        except CompileError:
            # numba needs some strings as constants, such as the name of a record's field.
            if not (self._flattener and self._flattener.stop_passing_text()):
                raise
            is_waiting = False
        if is_waiting:
            args, kwargs = self._with_values(args, kwargs), {}
        return self.submit(options, args, kwargs)

    def _with_values(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return after_waiting(bind(self.name, self.variants.parameters, args, kwargs))

    def specialised(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple["Callee", list[Any]]:
        """Return the callee that takes a call, and the values that it gets."""
        self.constant()
        given = self._with_values(args, kwargs)
        with _renewing:
            return self._taker(given, {})

    @property
    def latest(self) -> "Callee":
        """The one that took the last call for which there was no shortcut."""
        return self._latest or self

    def _taker(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple["Callee", list[Any]]:
        given = bind(self.name, self.variants.parameters, args, kwargs)
        if self._is_flat:
            return self, given
        self._flattener = self._flattener or Flattener(self.name, self.variants)
        if not (call := self._flattener.flatten(given)):
            self._latest = None
            return self, given
        known = self._specialisations
        if (key := call.key) not in known:
            made = Callee(self.name, self._flattener.specialise(call))
            made._module, made._names = self._module, self._names
            if len(known) >= _SPECIALISATIONS_KEPT:
                del known[next(iter(known))]
            known[key] = made, call._replace(values=[])
        self._latest = known[key][0]
        return self._latest, call.values

    def _current(self) -> _State:
        state = self._calling
        return state if state is not None and state.holds() else self._renew()

    def _submit(self, state: _State, options: Options, args: Sequence[Any]) -> Task:
        if not state.live:
            return state.caller.submit(options, args, {})
        given = [*args, *(b.now() for b, _ in state.live)]
        try:
            return state.caller.submit(options, given, {})
        except CompileError:
            # numba needs some numbers as constants, such as the index into a mixed tuple.
            compiled = [v for _, users in state.live for v in users if v.target == "numba"]
            if not compiled:
                raise
        with _renewing:
            self._live |= {(variant.target, variant.label): None for variant in compiled}
            self._forget()
            state = self._renew()
        return self._submit(state, options, args)

    def constant(self) -> Caller:
        state = self._constant
        if state is None or not state.holds():
            with _renewing:
                self._follow_reload()
                state = self._constant = self._state({})
        return state.caller

    def _renew(self) -> _State:
        self._follow_reload()
        for variant in self._calling.caller.variants if self._calling else ():
            if isinstance(variant, FunctionVariant):
                self._note_changes(variant)
        if any(self._live.values()):
            state = self._state(self._live)
        else:
            self.constant()
            assert self._constant is not None
            state = self._constant
        self._calling = state
        return state

    def _note_changes(self, variant: FunctionVariant) -> None:
        """What has changed once will change again, and should not cost a new state each time."""
        live = self._live.setdefault((variant.target, variant.label), {})
        if live is None:
            return
        for binding in variant.watch.live.values():
            if not variant.can_pass(binding.now()):
                live.pop(binding.place, None)
        for binding in variant.watch.changed():
            old, new = binding.value, binding.now()
            is_same = type(old) in values.ATOMS and values.is_same(old, new)
            if variant.can_pass(old) and variant.can_pass(new) and not is_same:
                live[binding.place] = self._name(binding)

    def _name(self, binding: Binding) -> Live:
        taken = {p.name for p in self.variants.parameters} | {n.name for n in self._names.values()}
        name = LIVE + binding.key
        while name in taken:
            name += "_"
        return self._names.setdefault(binding.place, Live(name))

    def _state(self, live: Mapping[object, dict[Place, Live] | None]) -> _State:
        twins: dict[Variant, Variant] = {}
        for variant in self.variants.active:
            if isinstance(variant, FunctionVariant):
                wanted = live.get((variant.target, variant.label)) or {}
                twins[variant] = variant if variant.is_current(wanted) else variant.rebound(wanted)
        self.variants.replace(twins)
        if self._flattener and self._flattener.parameters is not self.variants.parameters:
            self._forget_specialisations()
        bindings: dict[object, Binding] = {None: self._module} if self._module else {}
        hidden: dict[Live, tuple[Binding, list[FunctionVariant]]] = {}
        for twin in twins.values():
            assert isinstance(twin, FunctionVariant)
            bindings |= {(b.place, bool(b.contents)): b for b in twin.watch.bindings or ()}
            for name, binding in twin.watch.live.items():
                hidden.setdefault(name, (binding, []))[1].append(twin)
        parameters = [*self.variants.parameters, *(Parameter(each.name) for each in hidden)]
        caller = Caller(self.name, parameters, self.variants.active)
        return _State(caller, list(bindings.values()), list(hidden.values()))

    def _follow_reload(self) -> None:
        if not self._module or self._module.holds():
            return
        module = self._module.holder
        self.follow_reloads(module)
        for value in list(module.values()):
            other = getattr(value, "_callee", None) if hasattr(type(value), "add_variant") else None
            if other and other is not self and other.name == self.name:
                self.variants, self._live = copy.copy(other.variants), {}
                self._forget_specialisations()
                self._forget()

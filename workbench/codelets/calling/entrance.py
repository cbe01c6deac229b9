"""Where every call of a codelet arrives: a generated function that looks for a shortcut."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.codelets.calling.caller import Caller
from workbench.codelets.parameters import NO_DEFAULT, Parameter
from workbench.codelets.python.bindings import UNBOUND, Binding
from workbench.codelets.structures import (
    CONSTANT,
    SCALAR,
    Structure,
    code_points,
    identity,
    words_of,
)
from workbench.data import observers
from workbench.execution.tasks.task import Task

Entrance: TypeAlias = Callable[..., Task]
"""`entrance(options, *args, **kwargs)` submits a task, unless the options have an `after`."""

# With named parameters, a call that takes a shortcut packs and unpacks no tuple of arguments.
_SOURCE = """
def entrance(options, {parameters}/, *more, **named):
    written = None
    if named or {last} is absent:
        written = ({parameters}), named
        try:
            if not named:
                {by_default}
            elif len(named) == {found}:
                {parameters}named = {by_name}None
        except (KeyError, NameError):
            pass
    if not more and not named:
        {routes}
    given, named = written or (({parameters}), named)
    return submit(options, without_absent(*given) + more, named)
"""
_ROUTE = """
        while True:
            try:
                {tests}
                if observers:
                    shortcut = while_recording.get(({serial}, options.choice, {key}))
                else:
                    shortcut = {shortcuts}.get((options.choice, {key}))
            # It is no handle, or one that no task has used. Or a name has gone, perhaps ours.
            except (AttributeError, KeyError, NameError, ValueError):
                break
            if shortcut and (task := shortcut(options, {everything})):
                return task
            break"""
_ABSENT = object()
_numbers = itertools.count()


class Route(NamedTuple):
    """Calls take the shortcuts of `caller` while the bindings hold.

    `live` has the values of its last parameters. The rest is what their arguments must be.
    """

    caller: Caller
    bindings: Sequence[Binding] = ()
    live: Sequence[Binding] = ()
    structures: Mapping[str, Structure] = {}
    constants: Sequence[object] = ()


def _first_call(options: object, /, *args: object, **kwargs: object) -> Task:
    return submit(options, args, kwargs)  # type: ignore[name-defined, no-any-return]  # noqa: F821


def new_entrance(submit: Callable[..., Task]) -> FunctionType:
    """Return an entrance that knows of no shortcut yet."""
    names = {
        "observers": observers.observers,
        "while_recording": observers.shortcuts,
        "absent": _ABSENT,
        "without_absent": _without_absent,
        "submit": submit,
    }
    return FunctionType(_first_call.__code__, names)


def entrance_to(caller: Caller) -> Entrance:
    lead(entrance := new_entrance(caller.submit), caller.parameters, [Route(caller)])
    return entrance


def close_shortcuts(entrance: FunctionType) -> None:
    """Until the next `lead`, all calls take the general way, those under way included."""
    for name in [name for name in entrance.__globals__ if name.startswith("kept")]:
        del entrance.__globals__[name]


def lead(entrance: FunctionType, parameters: Sequence[Parameter], routes: Sequence[Route]) -> None:
    """The function changes in place, since users keep it in what `options` returns."""
    close_shortcuts(entrance)

    def kept(value: object) -> str:
        entrance.__globals__[name := f"kept{next(_numbers)}"] = value
        return name

    own = {f"a{index}": parameter for index, parameter in enumerate(parameters)}
    defaults = {name: kept(p.default) for name, p in own.items() if p.default is not NO_DEFAULT}
    # An exception would cost more than the call.
    optional = {name for route in routes for name in route.structures}
    source = _SOURCE.format(
        parameters="".join(f"{name}, " for name in own),
        last=next(reversed(own), "options"),
        by_default="; ".join(f"{n} = {d} if {n} is absent else {n}" for n, d in defaults.items())
        or "pass",
        found=" + ".join(
            f"({name} is absent{f' and {p.name!r} in named' * (name in defaults)})"
            for name, p in own.items()
        )
        or "0",
        by_name="".join(
            f"named.get({p.name!r}, {defaults[name]}) if {name} is absent else {name}, "
            if name in defaults
            else f"named[{p.name!r}] if {name} is absent else {name}, "
            for name, p in own.items()
        ),
        routes="".join(_RouteWriter(route, kept).source(own, optional) for route in routes)
        or "pass",
    )
    defined: dict[str, Any] = {}
    exec(compile(source, "<call of a codelet>", "exec"), entrance.__globals__, defined)
    entrance.__code__, entrance.__defaults__ = defined["entrance"].__code__, (_ABSENT,) * len(own)


class _RouteWriter:
    def __init__(self, route: Route, kept: Callable[[object], str]) -> None:
        self._route, self._kept, self._constants = route, kept, iter(route.constants)
        # The variable for each of the caller's parameters.
        self._flat: list[str] = []

    def source(self, own: Mapping[str, Parameter], optional: set[str]) -> str:
        route, kept, tests = self._route, self._kept, list[str]()
        for name, parameter in own.items():
            if parameter.mode and parameter.name in optional - route.structures.keys():
                tests.append(f"if {name} is None or isinstance({name}, tuple): break")
            tests += self._unpacking(name, route.structures.get(parameter.name, SCALAR))
        tests += [f"if not ({self._holds(binding)}): break" for binding in route.bindings]
        for binding in route.live:
            self._flat.append(name := f"live{len(self._flat)}")
            tests.append(f"{name} = {binding.expression(kept(binding.holder))}")
        pairs = zip(self._flat, route.caller.parameters, strict=True)
        return _ROUTE.format(
            tests="\n                ".join(tests),
            serial=route.caller.serial,
            shortcuts=kept(route.caller.shortcuts),
            key=", ".join(f"{name}._form" if p.mode else f"type({name})" for name, p in pairs),
            everything=", ".join(self._flat),
        )

    def _holds(self, binding: Binding) -> str:
        if binding.value is UNBOUND and isinstance(binding.holder, dict):
            return f"{binding.key!r} not in {self._kept(binding.holder)}"
        if binding.value is UNBOUND or binding.contents:
            return f"{self._kept(binding.holds)}()"
        return f"{binding.expression(self._kept(binding.holder))} is {self._kept(binding.value)}"

    def _unpacking(self, name: str, structure: Structure) -> Iterator[str]:
        """Yield the lines that do what `flatten` does, for a value of this structure alone."""
        if structure == CONSTANT:
            yield f"if {self._differs(name, next(self._constants))}: break"
            return
        if isinstance(structure, str):
            self._flat.append(name)
            return
        kind, items = structure.kind, [f"{name}_{at}" for at in range(len(structure.items))]
        if isinstance(kind, np.dtype):
            other, parts = f"{name}.dtype != {self._kept(kind)}", self._kept(words_of)
            kind, parts = kind.type, f"{parts}({name})"
        elif kind is str:
            other = f"len({name}) > {len(items)}"
            parts = f"{self._kept(code_points)}({name}, {len(items)})"
        elif kind is slice:
            other, parts = "False", ", ".join(structure.names(name))
        else:
            other, parts = f"len({name}) != {len(items)}", name
        yield f"if type({name}) is not {self._kept(kind)} or {other}: break"
        yield f"{', '.join(items)}, = {parts}"
        for pair in zip(items, structure.items, strict=True):
            yield from self._unpacking(*pair)

    def _differs(self, name: str, constant: Any) -> str:
        kept, meaning = self._kept, identity(constant)
        if meaning == id(constant):
            return f"{name} is not {kept(constant)}"
        unequal = f"{name} != {kept(constant)}"
        if isinstance(constant, FunctionType):
            unequal = f"{name}.__code__ is not {kept(constant.__code__)}"
            unequal += f" or {kept(identity)}({name}) != {kept(meaning)}"
        other = f"type({name}) is not {kept(type(constant))}"
        return f"{name} is not {kept(constant)} and ({other} or {unequal})"


def _without_absent(*args: object) -> tuple[object, ...]:
    if not args or args[-1] is not _ABSENT:
        return args
    return tuple(value for value in args if value is not _ABSENT)

"""Where every call of a codelet arrives: a generated function that looks for a shortcut."""

import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from workbench.codelets.calling.caller import Caller
from workbench.codelets.python.bindings import UNBOUND, Binding
from workbench.data import observers
from workbench.execution.tasks.task import Task

Entrance: TypeAlias = Callable[..., Task]
"""`entrance(options, *args, **kwargs)` submits a task, unless the options have an `after`."""

# With named parameters, a call that takes a shortcut packs and unpacks no tuple of arguments.
_SOURCE = """
def entrance(options, {parameters}/, *more, **named):
    try:
        {load_live}
        shortcut = None
        if {unchanged}:
            if named and not more and len(named) == {absences}:
                {given}named = {by_name}{{}}
            if observers:
                shortcut = while_recording.get(({serial}, options.choice, {key}))
            else:
                shortcut = {shortcuts}.get((options.choice, {key}))
    # It is no handle, or one that no task has used. Or a name has gone, perhaps one of ours.
    except (AttributeError, KeyError, NameError, ValueError):
        shortcut = None
    if shortcut and not more and not named and (task := shortcut(options, {everything})):
        return task
    return submit(options, without_absent({given}) + more, named)
"""
_ABSENT = object()
_numbers = itertools.count()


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
    lead(entrance := new_entrance(caller.submit), caller)
    return entrance


def close_shortcuts(entrance: FunctionType) -> None:
    """Until the next `lead`, all calls take the general way, those under way included."""
    for name in [name for name in entrance.__globals__ if name.startswith("kept")]:
        del entrance.__globals__[name]


def lead(
    entrance: FunctionType,
    caller: Caller,
    bindings: Sequence[Binding] = (),
    live: Sequence[Binding] = (),
) -> None:
    """Have calls take the shortcuts of `caller` while the bindings hold.

    The function changes in place, since users keep it in what `options` returns. `live` has the
    values of the last parameters.
    """
    close_shortcuts(entrance)

    def kept(value: object) -> str:
        entrance.__globals__[name := f"kept{next(_numbers)}"] = value
        return name

    def holds(binding: Binding) -> str:
        if binding.value is UNBOUND and isinstance(binding.holder, dict):
            return f"{binding.key!r} not in {kept(binding.holder)}"
        if binding.value is UNBOUND or binding.contents:
            return f"{kept(binding.holds)}()"
        return f"{binding.expression(kept(binding.holder))} is {kept(binding.value)}"

    names = [f"a{index}" for index in range(len(caller.parameters))]
    own, pairs = len(names) - len(live), zip(names, caller.parameters, strict=True)
    loads = zip(names[own:], live, strict=True)
    source = _SOURCE.format(
        parameters="".join(f"{name}, " for name in names[:own]),
        load_live="; ".join(f"{name} = {b.expression(kept(b.holder))}" for name, b in loads),
        unchanged=" and ".join(map(holds, bindings)) or "True",
        serial=caller.serial,
        shortcuts=kept(caller.shortcuts),
        key=", ".join(f"{name}._form" if p.mode else f"type({name})" for name, p in pairs),
        everything=", ".join(names),
        given="".join(f"{name}, " for name in names[:own]),
        absences=" + ".join(["0", *(f"({name} is absent)" for name in names[:own])]),
        by_name="".join(
            f"named[{parameter.name!r}] if {name} is absent else {name}, "
            for name, parameter in zip(names[:own], caller.parameters, strict=False)
        ),
    )
    defined: dict[str, Any] = {}
    exec(compile(source, f"<call of {caller.name}>", "exec"), entrance.__globals__, defined)
    entrance.__code__, entrance.__defaults__ = defined["entrance"].__code__, (_ABSENT,) * own


def _without_absent(*args: object) -> tuple[object, ...]:
    if not args or args[-1] is not _ABSENT:
        return args
    return tuple(value for value in args if value is not _ABSENT)

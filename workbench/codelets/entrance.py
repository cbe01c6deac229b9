"""Where every call of a codelet arrives: a generated function that looks for a shortcut."""

from collections.abc import Callable
from typing import Any

from workbench.codelets.caller import Caller
from workbench.data import observers
from workbench.dispatch.task import Task

# With named parameters, a call that takes a shortcut packs and unpacks no tuple of arguments.
_SOURCE = """
def entrance(options, {parameters}/, *more, **named):
    try:
        if observers:
            shortcut = while_recording.get((serial, options.on, {key}))
        else:
            shortcut = shortcuts.get((options.on, {key}))
    except AttributeError:  # It is no handle, or one that no task has used.
        shortcut = None
    if shortcut and not more and not named and (task := shortcut(options, {names})):
        return task
    return submit(options, without_absent({names}) + more, named)
"""
_ABSENT = object()


class Entrance:
    """`call(options, *args, **kwargs)` submits a task, unless the options have an `after`."""

    def __init__(self) -> None:
        self.call: Callable[..., Task]
        self._names: dict[str, Any] = {
            "observers": observers.observers,
            "while_recording": observers.shortcuts,
            "absent": _ABSENT,
            "without_absent": _without_absent,
        }

    def lead_to(self, caller: Caller) -> None:
        """Send all calls to `caller`, also those of an earlier `call` that someone has kept."""
        self._names.update(serial=caller.serial, shortcuts=caller.shortcuts, submit=caller.submit)
        names = [f"a{index}" for index in range(len(caller.parameters))]
        pairs = zip(names, caller.parameters, strict=True)
        source = _SOURCE.format(
            parameters="".join(f"{name}=absent, " for name in names),
            names=", ".join(names),
            key=", ".join(f"{name}._kind" if p.mode else f"type({name})" for name, p in pairs),
        )
        # Among its own globals it would be in a cycle, and keep the caller until a collection.
        defined: dict[str, Any] = {}
        exec(compile(source, f"<call of {caller.name}>", "exec"), self._names, defined)
        self.call = defined["entrance"]


def _without_absent(*args: object) -> tuple[object, ...]:
    if not args or args[-1] is not _ABSENT:
        return args
    return tuple(value for value in args if value is not _ABSENT)

"""Arguments that are tasks or hold some, and so have values only when the call's task runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.basics.values import Value
from workbench.codelets.parameters import NO_DEFAULT, Parameter
from workbench.codelets.python.returned import own_copy
from workbench.codelets.python.values import ATOMS, by_value, walk
from workbench.codelets.scalars import PYTHON_TYPES, convert
from workbench.data.handle import Handle
from workbench.execution.tasks.task import Task

_PLAIN = ATOMS | {Handle, np.ndarray}
# A rerun gives the `Value` of a task that came before its recording.
_STAND_INS = (Task, Value)


class ValuesNeeded(Exception):
    """No variant can take a call before it has the values of its tasks."""


class Late(NamedTuple):
    """An argument with a `Value` in the place of each task."""

    given: Any
    parameter: Parameter

    @classmethod
    def of(cls, argument: object, parameter: Parameter) -> "Late":
        if parameter.default is not NO_DEFAULT:  # It would be copied and sent for nothing.
            parameter = replace(parameter, default=NO_DEFAULT)
        return cls(replaced(argument, _lend), parameter)

    def now(self) -> Any:
        value, own = replaced(self.given, lambda each: _borrowed(each.content)), self.parameter
        if own.mode:
            return [_array(item, own) for item in value] if own.is_list else _array(value, own)
        if own.dtype is None:
            return value
        if (number := convert(value, own.dtype)) is None:
            raise TypeError(
                f"{own.name!r} has the type {own.dtype}, and its task has returned {value!r:.80}, "
                "which does not fit that. Return a value that does, or leave the annotation out."
            )
        return number.item() if own.spelling in PYTHON_TYPES else number


def tasks_in(value: Any, kinds: Any = _STAND_INS) -> list[Any]:
    if type(value) in _PLAIN or isinstance(value, kinds):
        return [] if type(value) in _PLAIN else [value]
    if type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value)):
        return []
    return [each for each, _ in walk(value) if isinstance(each, kinds)]


def replaced(value: Any, change: Callable[[Any], object], kinds: Any = _STAND_INS) -> Any:
    """Return an argument with what `change` gives for each of its tasks."""
    if isinstance(value, kinds):
        return change(value)
    if type(value) in (list, tuple) and all(isinstance(item, kinds) for item in value):
        return type(value)(map(change, value))
    found = tasks_in(value, kinds)
    return by_value(value, known={id(each): change(each) for each in found}) if found else value


def after_waiting(arguments: Sequence[Any]) -> list[Any]:
    def wait_for(task: Task | Value) -> object:
        if isinstance(task, Task):
            task.wait()
        return _borrowed(_lend(task).content)

    return [replaced(argument, wait_for) for argument in arguments]


def _lend(task: Task | Value) -> Value:
    if isinstance(task, Value):
        return task
    value: Value = getattr(task, "_value", None) or Value()
    if value.is_out:  # The user may change it before the call's task runs.
        value = Value(by_value(value.content))
    value.own_copy, value.page, value.index = own_copy, task._page, task._index
    return value


def _borrowed(content: object) -> Any:
    """Many tasks may take one value, so they share its arrays, and get copies of the rest."""
    if type(content) is np.ndarray:
        return _read_only(content)
    return by_value(content, _read_only)


def _read_only(leaf: object) -> object:
    if not isinstance(leaf, np.ndarray):
        return None
    (view := leaf.view()).flags.writeable = False
    return view


def _array(value: object, parameter: Parameter) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(
            f"{parameter.name!r} has the mode wb.R, and its task has returned a "
            f"{type(value).__name__}, which is no array. Leave the annotation out."
        )
    return np.asanyarray(value)

"""Which variants can take a call before the tasks among its arguments have their values."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.codelets.compiled.jit import NumbaVariant
from workbench.codelets.compiled.late import LateVariant
from workbench.codelets.definition import make_variant
from workbench.codelets.parameters import Parameter, filled
from workbench.codelets.python.late import ValuesNeeded, tasks_in
from workbench.codelets.variant import INTERPRETED, Variant
from workbench.data.composite import CompositeHandle
from workbench.errors import DataError
from workbench.execution.tasks.task import Task
from workbench.modes import Mode


def late_names(codelet: str, parameters: Sequence[Parameter], values: Sequence[Any]) -> list[str]:
    """Return the parameters that are given tasks."""
    pairs = list(zip(parameters, values, strict=True))
    late = [(parameter, value) for parameter, value in pairs if tasks_in(value)]
    for parameter, _ in late:
        if parameter.changes:
            raise DataError(
                f"{parameter.name!r} of {codelet} is written, and the value of a task never "
                "changes. Declare it wb.R and return a changed copy, or pass "
                "`wb.register(task.result().copy())`."
            )
    for parameter, value in late:
        items = value if parameter.is_list and isinstance(value, list | tuple) else ()
        if parameter.mode is Mode.Scratch or not all(map(tasks_in, items)):
            raise ValuesNeeded
    return [parameter.name for parameter, _ in late]


def goes_by_handle(variants: Sequence[Variant], parameter: Parameter, value: object) -> bool:
    """Say whether a task's value should pass through a 0-d handle, which any variant can take.

    A whole number may decide the size of a launch, which a handle cannot.
    """
    is_real = not parameter.mode and parameter.dtype is not None and parameter.dtype.kind in "fc"
    return (
        is_real
        and isinstance(value, Task)
        and any(getattr(v, "is_parallel", v.target not in INTERPRETED) for v in variants)
        and not any(parameter.name in variant.launch_names() for variant in variants)
    )


def storing(dtype: np.dtype[Any]) -> Variant:
    source = "def store(value: Number, into: W):\n    into[()] = value\n"
    return make_variant("python", source, None, {"Number": dtype.type, "W": Mode.W})


def late_variants(
    variants: Sequence[Variant], late: Collection[Parameter], values: Sequence[Any]
) -> Iterator[Variant]:
    """The others need a launch's sizes, or the shape and the place of an array, at the call."""
    arrays = [parameter.name for parameter in late if parameter.mode]
    for variant in variants:
        is_described = any(filled(own.name, arrays) for own in variant.parameters)
        if is_described or variant.entry or variant.layouts.keys() & arrays:
            continue
        if isinstance(variant, NumbaVariant):
            if not (variant.layouts or CompositeHandle in map(type, values)):
                yield LateVariant.of(variant)
        elif variant.target in INTERPRETED and not getattr(variant, "yields_calls", False):
            yield from [variant] if variant.kind == "cpu" or not arrays else ()

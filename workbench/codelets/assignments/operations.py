"""What handles ask for: assignments, copies, and the tasks that must come before a read."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from workbench.basics.boxes import Box, overlap
from workbench.codelets.assignments.calls import Call, calls_for
from workbench.codelets.calling.binding import PlainArrays
from workbench.codelets.options import Options
from workbench.codelets.parameters import Parameter
from workbench.data.arrays import check_array
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.engine.constants import Boundary
from workbench.errors import NoWorkerError
from workbench.execution.arrays.holds import given_back, read_only
from workbench.execution.arrays.registry import Registry
from workbench.execution.executor import Executor, executors
from workbench.execution.threads import this_thread
from workbench.modes import Mode

_ANYWHERE, _ON_HOST = Options(), Options("cpu")
_VALUE = Parameter("value", Mode.R)


def assign(target: Handle, value: object) -> None:
    executor = _executor_of(target)
    if not target._is_writable:
        raise read_only(target)
    if isinstance(value, CompositeHandle):
        raise TypeError(
            f"{value!r} is several arrays, so it cannot be assigned to {target.name!r}."
        )
    if isinstance(value, np.ma.MaskedArray):
        check_array(value, "The value")
    if isinstance(value, np.ndarray) and (known := executor.registry.find(value)) is not None:
        value = known
    if isinstance(value, Handle):
        _assign_handle(executor, target, value)
        return
    values: list[Any] = [np.asarray(value, target.dtype)]
    _check_broadcast(values[0].shape, target)
    if values[0].size == 1:
        _fill(executor, _with_all_axes(target), values[0].tobytes(), _options(executor, target))
        return
    plain = PlainArrays(executor.registry)
    plain.add("an assignment", _VALUE, values, 0)
    try:
        plain.replace_by_handles()
        _assign_handle(executor, target, values[0])
    finally:
        if not this_thread.capture:  # A graph keeps the copy.
            plain.give_back(wait=False)


def copy(handle: Handle, name: str | None) -> Handle:
    store, registry = handle._store, cast(Registry, handle._registry)
    if store.root.given_back:
        raise given_back(handle)
    made = registry.empty(handle.shape, handle.dtype, name or f"copy of {handle.name}")
    if store.unfilled_in(handle._box) == [handle._box] and not this_thread.capture:
        made._store.constant = store.constant
    else:
        _assign_handle(_executor_of(handle), made, handle, "copy")
    return made


def prepare(handle: Handle, on: Any, priority: int) -> None:
    """Submit what must come before a read: a tile's halo, or the constant of new data."""
    try:
        if handle._padded is not None:
            _assemble(handle, handle._padded, Options(on, priority))
        elif not this_thread.capture:  # A graph does that once, before its first launch.
            _fill_blanks(handle, Options(on, priority))
    except NoWorkerError:
        if on is None:
            raise
        prepare(handle, None, priority)


def _assemble(tile: Handle, data: Handle, options: Options) -> None:
    buffer, padding = tile._root, tile._store.padding
    assert padding
    if (calls := padding.calls.get(options.on)) is None:
        how = padding.boundary, padding.constant, padding.starts
        calls = list(calls_for(_executor_of(tile), "halo", buffer, data, options.on, *how))
        padding.calls[options.on] = calls
    _submit(calls, buffer, data, options)


def _fill_blanks(handle: Handle, options: Options) -> None:
    store, box = handle._store, handle._box
    if store.constant is None or store.root.given_back:
        return
    if store.unfilled_in(box):
        executor, root = _executor_of(handle), handle._root
        submitter = executor.submitter
        # Another thread may write some of it first, and that must not be overwritten.
        with submitter.reducing, submitter.alone_on(store, store.unfilled_in(box)):
            for blank in store.unfilled_in(box):
                _fill(executor, root._part(blank), store.constant.tobytes(), options)
    store.note_filled(box)


def _fill(executor: Executor, target: Handle, constant: bytes, options: Options) -> None:
    calls = calls_for(executor, "fill", target, None, options.on, Boundary.FILL, constant)
    _submit(calls, target, target, options)


def _assign_handle(executor: Executor, target: Handle, data: Handle, name: str = "assign") -> None:
    _check_broadcast(data.shape, target)
    if data.dtype != target.dtype:  # This raises or warns as the cast will.
        np.empty(0, data.dtype).astype(target.dtype)
    if data.ndim > target.ndim:
        data = data[(0,) * (data.ndim - target.ndim)]
    # A tile with a halo is put together anew for each task, so also after its data is written.
    source = data if data._padded is None else data._padded
    if source._store is target._store and overlap(source._box, target._box):
        data = copy(data, None)
    if data._axes == target._axes and len(data._box) == len(target._box):
        target, data = _with_all_axes(target), _with_all_axes(data)
    options = _options(executor, target, source)
    _submit(calls_for(executor, name, target, data, options.on), target, data, options)


def _options(executor: Executor, *handles: Handle) -> Options:
    """For data that no device has been asked to use, no device need compile anything."""
    may_move = this_thread.capture or any(handle._store.may_be_on_a_device for handle in handles)
    return _ANYWHERE if may_move or not executor.cpus else _ON_HOST


def _submit(calls: Iterable[Call], target: Handle, data: Handle, options: Options) -> None:
    for entrance, box, sources, scalars in calls:
        entrance(options, target._part(box), *map(data._part, sources), *scalars)


def _with_all_axes(handle: Handle) -> Handle:
    """A column can be used where it lies only with its last axis, as a matrix of width 1."""
    box: Box = handle._box
    return handle if handle.ndim == len(box) else handle._like(box, tuple(range(len(box))))


def _check_broadcast(shape: tuple[int, ...], target: Handle) -> None:
    wanted = (1,) * len(shape) + target.shape
    if any(n not in (1, length) for n, length in zip(shape[::-1], wanted[::-1], strict=False)):
        raise ValueError(
            f"A value of the shape {shape} cannot be broadcast to {target.name!r}, whose shape is "
            f"{target.shape}. Each of its last axes must have that length, or 1."
        )


def _executor_of(handle: Handle) -> Executor:
    if handle._store.root.given_back:
        raise given_back(handle)
    return next(each for each in list(executors) if each.registry is handle._registry)

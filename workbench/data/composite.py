"""Handles on data that is several arrays, made of an ordinary handle for each."""

from __future__ import annotations

import contextlib
import itertools
import operator
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

import numpy as np

from workbench.basics.showing import HasCard
from workbench.data import handle as handle_module
from workbench.data.arrays import check_array
from workbench.data.data_types import DataType
from workbench.data.handle import Handle
from workbench.data.not_arrays import with_advice
from workbench.data.registered_memory import view_key
from workbench.errors import DataError
from workbench.modes import Array, Mode, as_declared

_serials = itertools.count(1)
# By the address of the registered object, which its handle keeps alive.
_registered: weakref.WeakValueDictionary[int, CompositeHandle] = weakref.WeakValueDictionary()
# A loop takes the same parts again and again, and their new buffers should stay on the devices.
_PARTS_KEPT = 1024
_OUTLINE = ("hollow", "whole_name", "first_row", "shape", "size", "footprint", "description")


class PartRegistry(Protocol):
    def register(self, data: object, name: str | None = None) -> Handle: ...

    def snapshot(self, array: Array, name: str) -> Handle: ...


def register_composite(
    given: object, value: DataType, name: str | None, registry: PartRegistry
) -> CompositeHandle:
    """`value` is `given` itself, or stands for it."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"A handle's name is a string, not {type(name).__name__}.")
    name = name or f"{type(value).__name__.lower()} {next(_serials)}"
    handles = {key: registry.register(a, f"{name}.{key}") for key, a in _arrays(value).items()}
    handle = _registered.get(id(given))
    if handle is None or handle._handles != handles:
        handle = _registered[id(given)] = CompositeHandle(registry, value, handles, name, given)
    return handle


@with_advice
class CompositeHandle(HasCard):
    """A registered sparse matrix or `wb.DataType`, or some rows of one."""

    def __init__(
        self,
        registry: PartRegistry,
        value: DataType,
        handles: dict[str, Handle],
        name: str,
        given: object = None,
        first_row: int = 0,
    ) -> None:
        self._registry, self._value, self._handles = registry, value, handles
        # The user's object, or None for a part.
        self._given, self._whole_name = given, name
        self._first_row, self._serial = first_row, next(_serials)
        self._shape = value._extent()
        self._size = operator.index(getattr(value, "size", self._rows))
        self._footprint, self._description = str(value.footprint()), value.describe()
        # Recipes outlive handles, so what they rebuild the object from holds none of its arrays.
        self._hollow = value._around(dict.fromkeys(handles))
        self._parts: dict[tuple[int, int], CompositeHandle] = {}

    @property
    def name(self) -> str:
        if self._given is not None:
            return self._whole_name
        return f"{self._whole_name}[{self._first_row}:{self._first_row + self._rows}]"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        """What `a_size` is filled in with: for a sparse matrix, its rows."""
        return self._size

    @property
    def nbytes(self) -> int:
        return sum(handle.nbytes for handle in self._handles.values())

    @property
    def offset(self) -> tuple[int, ...]:
        """Where this part begins in the registered object."""
        return (self._first_row, *[0] * self.ndim)[: self.ndim]

    @property
    def _rows(self) -> int:
        return self._shape[0] if self._shape else 1

    def __getitem__(self, rows: slice) -> CompositeHandle:
        """Return a handle on some rows, which stays coherent with this one."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(f"A part of {self.name!r} is a range of rows, as in `handle[a:b]`.")
        start, stop, _ = rows.indices(self._rows)
        span = (start, max(start, stop))
        if span not in self._parts:
            if len(self._parts) >= _PARTS_KEPT:
                self._parts.clear()
            self._parts[span] = self._part(*span)
        return self._parts[span]

    def tiles(self, rows: int) -> tuple[CompositeHandle, ...]:
        """Return its parts of this many rows, the last with fewer if need be."""
        if not isinstance(rows, int | np.integer):
            raise TypeError(f"{self.name!r} is tiled by a number of rows, not by {rows!r}.")
        if rows < 1:
            raise ValueError(f"A tile of {self.name!r} needs at least one row, not {rows}.")
        return tuple(self[start : start + rows] for start in range(0, self._rows, rows))

    def _part(self, start: int, stop: int) -> CompositeHandle:
        value, title = self._value.rows(start, stop), type(self._value).__name__
        if type(value) is not type(self._value):
            raise TypeError(f"{title}.rows must return a {title}, not {type(value).__name__}.")
        first, handles = self._first_row + start, {}
        for key, array in _arrays(value).items():
            index = _index_of(array, getattr(self._value, key))
            if index is not None:
                handles[key] = self._handles[key][index]
            elif key in value.read_only or not array.size:
                name = f"{self._whole_name}[{first}:{first + stop - start}].{key}"
                handles[key] = self._registry.snapshot(array, name)
            else:
                raise DataError(
                    f"{title}.rows gave a {key!r} that is no plain slice of the whole one, so what "
                    "tasks write to it would be lost. Slice it, or name it in `read_only`."
                )
        return CompositeHandle(self._registry, value, handles, self._whole_name, first_row=first)

    def _outline(self) -> dict[str, Any]:
        """Return all that a call needs of it beside its handles. That holds none of its arrays."""
        return {name: getattr(self, f"_{name}") for name in _OUTLINE}

    @classmethod
    def _around(
        cls, outline: dict[str, Any], registry: PartRegistry, handles: dict[str, Handle]
    ) -> CompositeHandle:
        """Return a handle for calls alone, like the one that gave `outline`."""
        twin = cls.__new__(cls)
        vars(twin).update({f"_{name}": outline[name] for name in _OUTLINE})
        twin._registry, twin._value, twin._handles = registry, twin._hollow, handles
        twin._given, twin._serial = None, next(_serials)
        return twin

    def read(self) -> Any:
        """Wait for the tasks that write this data, and return a copy of it, of its own type."""
        return self._hollow._on_host({key: h.read() for key, h in self._handles.items()})

    def read_async(self) -> Any:
        """As `Handle.read_async`. The result is of its own type."""
        return handle_module.operations.read_async(self)

    @contextlib.contextmanager
    def acquire(self, mode: object = Mode.RW) -> Iterator[Any]:
        """Use the host's arrays in a `with` block, as an object of the registered type."""
        declared = as_declared(mode)
        with contextlib.ExitStack() as stack:
            arrays = {
                key: stack.enter_context(
                    handle.acquire(Mode.R if key in self._value.read_only else declared)
                )
                for key, handle in self._handles.items()
            }
            yield self._hollow._on_host(arrays)

    def prefetch(self, node: str) -> None:
        """As `Handle.prefetch`, for each of its buffers."""
        for handle in self._handles.values():
            handle.prefetch(node)

    def wont_use(self) -> None:
        """As `Handle.wont_use`, for each of its buffers."""
        for handle in self._handles.values():
            handle.wont_use()

    def unregister(self) -> Any:
        """Wait for the tasks on this object, and give it back, up to date and writable."""
        if self._given is None:
            raise DataError(f"{self.name} is a part. Unregister the handle of the whole instead.")
        if _registered.get(id(self._given)) is self:
            del _registered[id(self._given)]
        # Matrices often share their pattern, which then stays until the last of them goes.
        shared = {h for other in list(_registered.values()) for h in other._handles.values()}
        with contextlib.ExitStack() as stack:  # All go back, even if one of them is spoiled.
            for key, handle in self._handles.items():
                if handle not in shared or key not in self._value.read_only:
                    stack.callback(handle.unregister)
        self._parts.clear()
        return self._given

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} is a handle, and cannot be copied. Copy its `.read()`.")

    def __repr__(self) -> str:
        return f"<Handle {self.name}: {self._description}>"


def _arrays(value: DataType) -> dict[str, Array]:
    title = type(value).__name__
    if not value.buffers:
        raise TypeError(f"{title} has no buffers. Name its arrays, as in `buffers = ('x', 'y')`.")
    return {key: check_array(getattr(value, key, None), f"{title}.{key}") for key in value.buffers}


def _index_of(view: Array, whole: Array) -> tuple[slice, ...] | None:
    """Return the slices that give `view` of `whole`, if some do."""
    if view.ndim != whole.ndim or not view.size or not np.may_share_memory(view, whole):
        return None
    distance, starts = view.ctypes.data - whole.ctypes.data, [0] * whole.ndim
    for axis in sorted(range(whole.ndim), key=lambda axis: -abs(whole.strides[axis])):
        if whole.shape[axis] > 1 and whole.strides[axis]:
            starts[axis], distance = divmod(distance, whole.strides[axis])
    index = tuple(slice(start, start + n) for start, n in zip(starts, view.shape, strict=True))
    return index if view_key(np.asarray(whole[index])) == view_key(view) else None

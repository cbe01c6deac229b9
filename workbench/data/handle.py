"""Handles: what a user holds of registered data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol, SupportsIndex, TypeVar

import numpy as np

from workbench.basics.boxes import Box, whole
from workbench.basics.showing import HasCard
from workbench.data.not_arrays import with_advice
from workbench.data.observers import Action, observers
from workbench.data.store import Region, Store
from workbench.errors import DataError
from workbench.modes import Array, Mode, as_declared

T = TypeVar("T")
_ALL = slice(None)


class HandleRegistry(Protocol):
    """What handles need from their runtime."""

    @property
    def read(self) -> Callable[[Handle], Array]: ...

    @property
    def acquire(self) -> Callable[[Handle, Mode], AbstractContextManager[Array]]: ...

    @property
    def prefetch(self) -> Callable[[Handle, str], None]: ...

    @property
    def wont_use(self) -> Callable[[Handle], None]: ...

    def region(self, handle: Handle) -> Region: ...

    def kind(self, store: Store, ndim: int) -> int: ...

    def form(self, handle: Handle) -> str: ...

    def unregister(self, handle: Handle) -> Array: ...


@with_advice
class Handle(HasCard):
    """Registered data, or a region of it. `wb.register` and `wb.empty` make them."""

    # `_form`, `_address` and `_id` are all that a quick call reads. They exist once a task has used
    # the handle, so that tiles which no task uses cost nothing.
    __slots__ = (
        "__weakref__",
        "_address",
        "_axes",
        "_box",
        "_form",
        "_id",
        "_parent",
        "_registry",
        "_shape",
        "_store",
        "_used",
    )
    _form: str
    _address: int
    _id: int

    def __init__(
        self,
        registry: HandleRegistry,
        store: Store,
        parent: Handle | None = None,
        box: Box | None = None,
        axes: tuple[int, ...] | None = None,
    ) -> None:
        self._registry, self._store = registry, store
        # The handle of the whole array. While a region lives, so does the registration.
        self._parent = parent
        self._box = whole(store.shape) if box is None else box
        # The array's axes that this handle still has: an integer index takes one away.
        self._axes = tuple(range(len(store.shape))) if axes is None else axes
        self._shape = tuple([self._box[axis][1] - self._box[axis][0] for axis in self._axes])
        self._used: Region | None = None

    @property
    def name(self) -> str:
        """The array's name, and for a region its place there."""
        if self._parent is None:
            return self._store.name
        spans = (
            f"{a}:{b}" if axis in self._axes else f"{a}" for axis, (a, b) in enumerate(self._box)
        )
        return f"{self._store.name}[{', '.join(spans)}]"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def offset(self) -> tuple[int, ...]:
        """Where this region begins in the registered array, on each of its own axes."""
        return tuple(self._box[axis][0] for axis in self._axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._store.dtype

    @property
    def ndim(self) -> int:
        return len(self._axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, index: Any) -> Handle:
        """Return a handle on a region, given by slices with no step and by integers."""
        box, axes = list(self._box), []
        for axis, item in zip(self._axes, self._expand(index), strict=True):
            start, stop = box[axis]
            if isinstance(item, slice):
                low, high, step = item.indices(stop - start)
                if step != 1:
                    raise ValueError(
                        f"A region of {self.name!r} cannot have the step {step}. Take a whole "
                        "range, and step through it in the kernel."
                    )
                box[axis] = (start + low, start + max(low, high))
                axes.append(axis)
            else:
                position = start + _position(item, stop - start, repr(self.name))
                box[axis] = (position, position + 1)
        parent = self if self._parent is None else self._parent
        made = Handle(self._registry, self._store, parent, tuple(box), tuple(axes))
        if (region := self._store.find_region(made._box, made._axes)) and region.known_by:
            made._used, (made._address, made._id, made._form) = region, region.known_by
        return made

    def _expand(self, index: Any) -> list[Any]:
        if type(index) in (slice, int) and self._axes:
            return [index, *[_ALL] * (len(self._axes) - 1)]
        items = list(index) if isinstance(index, tuple) else [index]
        gap = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
        del items[gap : gap + 1]
        if len(items) > self.ndim:
            raise IndexError(f"{self.name!r} has {self.ndim} axes, but got {len(items)} indices.")
        items[gap:gap] = [_ALL] * (self.ndim - len(items))
        return items

    def tiles(self, shape: int | Sequence[int]) -> Tiles:
        """Return a grid of regions of this shape, smaller at the far edges if need be.

        One number is the length on every axis.
        """
        given = [shape] * self.ndim if isinstance(shape, int | np.integer) else shape
        if not isinstance(given, Sequence) or not all(
            isinstance(n, int | np.integer) for n in given
        ):
            raise TypeError(
                f"A tile's shape is an integer or a tuple of them, not {shape!r}.{_by_rows(self)}"
            )
        if len(given) != self.ndim or any(length < 1 for length in given):
            raise ValueError(
                f"{shape!r} cannot tile {self.name!r}, whose shape is {self.shape}. "
                f"Give a positive length for each axis, or one for all.{_by_rows(self)}"
            )
        pairs = zip(given, self.shape, strict=True)
        return Tiles(self, tuple(min(int(length), n or 1) for length, n in pairs))

    def read(self) -> Array:
        """Wait for the tasks that write this data, and return a copy of it."""
        return self._do("read", self._registry.read)

    def acquire(self, mode: object = Mode.RW) -> AbstractContextManager[Array]:
        """Use the host's array in a `with` block, as a task with this mode would.

        Tasks that conflict with it wait until the block ends.
        """
        declared = as_declared(mode)
        if not isinstance(declared, Mode) or declared.commutes:
            raise ValueError(f"{declared!r} is for tasks. Acquire with wb.R, wb.W or wb.RW.")
        block = self._registry.acquire(self, declared)
        for observer in observers.get(self._registry, ()):
            block = observer.acquiring(self, declared, block)
        return block

    def prefetch(self, node: str) -> None:
        """Start a copy to `node`, such as `"cuda:0"`, once the tasks that write this have run."""
        self._do("prefetch", self._registry.prefetch, node)

    def wont_use(self) -> None:
        """Say that after the tasks so far, this data may be written back and evicted first."""
        self._do("wont_use", self._registry.wont_use)

    def unregister(self) -> Array:
        """Wait for the tasks on this array, and give it back, up to date and writable."""
        if self._parent is not None:
            raise DataError(
                f"{self.name} is a region. Unregister the handle of the whole array instead."
            )
        return self._do("unregister", self._registry.unregister)

    def _do(self, action: Action, act: Callable[..., T], *details: str) -> T:
        """Act, and tell the open recordings."""
        notes = [each.using(self, action, *details) for each in observers.get(self._registry, ())]
        result = act(self, *details)
        for note in notes:
            note(result)
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(
                "A handle's data can only be copied. Use `acquire` to see it in place."
            )
        return np.asarray(self.read(), dtype)

    def __bool__(self) -> bool:
        raise TypeError(f"{self.name!r} is a handle, and has no truth value. Test its `.read()`.")

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} is a handle, and cannot be copied. Copy its `.read()`.")

    def __repr__(self) -> str:
        return f"<Handle {self.name}: {self.dtype}, shape {self.shape}>"

    def _region(self) -> Region:
        """Return the dense region that kernels see."""
        if self._used is None:
            region = self._registry.region(self)
            region.known_by = (region.record.address, region.record.id, self._registry.form(self))
            self._used, (self._address, self._id, self._form) = region, region.known_by
        return self._used


class Tiles(HasCard):
    """A grid of regions. `grid[i, j]` is one, and iteration gives all in C order."""

    def __init__(self, handle: Handle, tile: tuple[int, ...]) -> None:
        self._handle, self._tile = handle, tile
        self.shape = tuple(-(-n // length) for n, length in zip(handle.shape, tile, strict=True))
        self._made: dict[tuple[SupportsIndex, ...], Handle] = {}

    def __getitem__(self, index: SupportsIndex | tuple[SupportsIndex, ...]) -> Handle:
        given = index if isinstance(index, tuple) else (index,)
        try:
            return self._made[given]
        except (KeyError, TypeError):
            pass
        if len(given) != len(self.shape) or any(isinstance(item, slice) for item in given):
            raise IndexError(f"This grid has the shape {self.shape}: give one integer per axis.")
        place = tuple(_position(i, n, "the grid") for i, n in zip(given, self.shape, strict=True))
        if place not in self._made:
            spans = (slice(i * n, (i + 1) * n) for i, n in zip(place, self._tile, strict=True))
            self._made[place] = self._handle[tuple(spans)]
        return self._made[place]

    def __iter__(self) -> Iterator[Handle]:
        return (self[place] for place in np.ndindex(self.shape))

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<Tiles of {self._handle.name}: a grid {self.shape}, each up to {self._tile}>"


def _by_rows(handle: Handle) -> str:
    rest = ", ".join(map(str, handle.shape[1:]))
    return f" For tiles of n whole rows, give (n, {rest})." if rest else ""


def _position(index: Any, length: int, what: str) -> int:
    if not isinstance(index, int | np.integer) or isinstance(index, bool):
        raise TypeError(
            f"Only integers and slices can index {what}, not {type(index).__name__}. "
            "For other indexing, `read()` the data first."
        )
    if not -length <= index < length:
        raise IndexError(f"Index {index} is outside an axis of {what} that has length {length}.")
    return operator.index(index) % length

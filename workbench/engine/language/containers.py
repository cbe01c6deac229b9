"""Vectors and intrusive lists, of any one type."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from workbench.engine.language.primitives import clear_bytes, copy_bytes, free, reallocate
from workbench.engine.language.records import Inline, is_inline, read, write


class _Linked(Protocol):
    previous: Self
    next: Self


T = TypeVar("T")
L = TypeVar("L", bound=_Linked)


class Vector(Inline, Generic[T]):
    """Its items move when it grows, so keep no `Inline` one across that."""

    ITEM: ClassVar[Any]
    ITEM_BYTES: ClassVar[int]
    data: int
    size: int
    capacity: int

    def __getitem__(self, index: int) -> T:
        assert 0 <= index < self.size
        address = self.data + index * self.ITEM_BYTES
        item: T = self.ITEM(address) if is_inline(self.ITEM) else read(self.ITEM, address)
        return item

    def __setitem__(self, index: int, item: T) -> None:
        assert 0 <= index < self.size
        write(self.ITEM, self.data + index * self.ITEM_BYTES, item)

    def __iter__(self) -> Iterator[T]:
        index = 0
        while index < self.size:
            yield self[index]
            index += 1

    def resize(self, size: int) -> None:
        """New items have any values."""
        if size > self.capacity:
            self.capacity = size + size // 2 + 1
            self.data = reallocate(self.data, self.capacity * self.ITEM_BYTES)
        self.size = size

    def append(self, item: T) -> None:
        self.resize(self.size + 1)
        self[self.size - 1] = item

    def pop(self) -> T:
        item = self[self.size - 1]
        self.size -= 1
        return item

    def add(self) -> T:
        """Append an `Inline` item of zeros, and return it."""
        self.resize(self.size + 1)
        clear_bytes(self.data + (self.size - 1) * self.ITEM_BYTES, self.ITEM_BYTES)
        return self[self.size - 1]

    def move(self, target: int, source: int) -> None:
        width = self.ITEM_BYTES
        copy_bytes(self.data + target * width, self.data + source * width, width)

    def discard(self, index: int) -> None:
        """The last item takes its place."""
        self.size -= 1
        self.move(index, self.size)

    def assign(self, other: Self) -> None:
        self.resize(other.size)
        copy_bytes(self.data, other.data, other.size * self.ITEM_BYTES)

    def release(self) -> None:
        free(self.data)
        self.data = self.size = self.capacity = 0


class List(Inline, Generic[L]):
    """Its items are linked by their own `previous` and `next`, so each is in one list at most."""

    ITEM: ClassVar[Any]
    ITEM_BYTES: ClassVar[int]
    first: L
    last: L

    def append(self, item: L) -> None:
        item.previous, item.next = self.last, self.ITEM(0)
        if self.last:
            self.last.next = item
        else:
            self.first = item
        self.last = item

    def prepend(self, item: L) -> None:
        item.previous, item.next = self.ITEM(0), self.first
        if self.first:
            self.first.previous = item
        else:
            self.last = item
        self.first = item

    def remove(self, item: L) -> None:
        if item.previous:
            item.previous.next = item.next
        else:
            self.first = item.next
        if item.next:
            item.next.previous = item.previous
        else:
            self.last = item.previous

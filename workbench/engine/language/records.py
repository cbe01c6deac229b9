"""Records: words at an address, which Python and compiled code read and write alike."""

from __future__ import annotations

import ctypes
import sys
from enum import IntEnum
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from workbench.engine.language.primitives import FREED, IS_COMPILED, WORD, allocate, floats, words

_LINE_BYTES = 64


class Record:
    """A view of the words at an address, which is false if that is 0.

    Each annotation is a field: a number, an enum's member, another record's address, or a whole
    `Inline` one. Compiled, a record is just its address.
    """

    # Each field's first word, and its annotation.
    FIELDS: ClassVar[dict[str, tuple[int, str]]] = {}
    BYTES: ClassVar[int] = 0
    # The fields that are whole records.
    WITHIN: ClassVar[frozenset[str]] = frozenset()
    __slots__ = ("_kept", "_memory", "address")
    _memory: object

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.FIELDS = dict(cls.FIELDS)
        for name, annotation in vars(cls).get("__annotations__", {}).items():
            if not annotation.startswith("ClassVar"):
                # A record that is not yet defined can only be pointed to.
                kind: Any = vars(sys.modules[cls.__module__]).get(annotation.partition("[")[0])
                cls.FIELDS[name] = (cls.BYTES // WORD, annotation)
                cls.BYTES += kind.BYTES if is_inline(kind) else WORD
                cls.WITHIN |= {name} if is_inline(kind) else set()
                setattr(cls, name, _LazyField(cls, name))

    def __init__(self, address: int = 0) -> None:
        self.address = address

    def __bool__(self) -> bool:
        return self.address != 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.address == other.address

    def __hash__(self) -> int:
        return self.address

    if TYPE_CHECKING:

        def __index__(self) -> int: ...

    else:  # So it can be packed, and given to C. ctypes would swallow a Ctrl-C that came in Python.
        __index__ = property(attrgetter("address.__index__"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address:#x})"

    @classmethod
    def new(cls, *tail: Any, **fields: Any) -> Self:
        """Return a record, followed by the words of `tail`, that lives as long as this object."""
        memory = (ctypes.c_int64 * (cls.BYTES // WORD + len(tail)))()
        memory[cls.BYTES // WORD :] = list(tail)
        return cls._within(memory, 0, fields)

    @classmethod
    def aligned(cls, **fields: Any) -> Self:
        """As `new`, on lines of the cache that hold nothing else."""
        memory = (ctypes.c_char * (cls.BYTES + 2 * _LINE_BYTES))()
        return cls._within(memory, -ctypes.addressof(memory) % _LINE_BYTES, fields)

    @classmethod
    def _within(cls, memory: Any, offset: int, fields: dict[str, Any]) -> Self:
        record = cls(ctypes.addressof(memory) + offset)
        record._memory = memory
        for name, value in fields.items():
            setattr(record, name, value)
        return record

    def keep(self, memory: object) -> None:
        """Keep alive the one thing outside it that it points to, for as long as this object."""
        self._kept = memory

    @classmethod
    def offset(cls, name: str) -> int:
        return cls.FIELDS[name][0] * WORD

    @classmethod
    def kind_of(cls, name: str) -> Any:
        """Return `int`, `bool`, `float` or a record's class."""
        owner = next(base for base in cls.__mro__ if name in vars(base).get("__annotations__", ()))
        annotation = cls.FIELDS[name][1]
        return vars(cls)["ITEM"] if annotation == "L" else resolve(annotation, owner.__module__)


class Inline(Record):
    """A record that lies within the record, or the vector, that has it."""


R = TypeVar("R", bound=Record)


def create(kind: type[R], extra_words: int) -> R:
    """Return a record of zeros, which must be freed."""
    return kind(allocate(kind.BYTES + extra_words * WORD))


def is_inline(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Inline)


@cache
def resolve(annotation: str, module: str) -> Any:
    name, _, item = annotation.removesuffix("]").partition("[")
    kind = eval(name, vars(sys.modules[module]))
    if item:
        return _holding(kind, resolve(item, module))
    return int if isinstance(kind, type) and issubclass(kind, IntEnum) else kind


@cache
def _holding(container: type[Record], item: Any) -> type[Record]:
    members = {"ITEM": item, "ITEM_BYTES": item.BYTES if is_inline(item) else WORD}
    made: type[Record] = type(f"{container.__name__}_{item.__name__}", (container,), members)
    for name in made.FIELDS:
        setattr(made, name, _LazyField(made, name))
    return made


def read(kind: Any, address: int) -> Any:
    word = words[address // WORD - 1]
    assert word != FREED, "this memory has been freed"
    return floats[address // WORD - 1] if kind is float else kind(word)


def write(kind: Any, address: int, value: Any) -> None:
    read(kind, address)
    (floats if kind is float else words)[address // WORD - 1] = value


class _LazyField:
    """It becomes a property at its first use, when the class that it names has been defined."""

    def __init__(self, owner: type[Record], name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, record: Any, owner: object) -> Any:
        return self if record is None else self._define().__get__(record)

    def __set__(self, record: Record, value: object) -> None:
        self._define().__set__(record, value)

    def _define(self) -> property:
        kind, offset = self._owner.kind_of(self._name), self._owner.offset(self._name)
        index = offset // WORD - 1

        def get_word(record: Record) -> Any:
            return words[record.address // WORD + index]

        def set_word(record: Record, value: object) -> None:
            words[record.address // WORD + index] = value

        def get(record: Record) -> Any:
            assert record.address, "the record is null"
            return read(kind, record.address + offset)

        def get_record(record: Record) -> Any:
            return kind(words[record.address // WORD + index])

        def get_within(record: Record) -> Any:
            assert record.address, "the record is null"
            return kind(record.address + offset)

        def put(record: Record, value: object) -> None:
            assert record.address, "the record is null"
            write(kind, record.address + offset, value)

        is_plain = IS_COMPILED and kind in (int, bool)
        field = property(get_record if IS_COMPILED and kind is not float else get, put)
        if is_plain:
            field = property(get_word, set_word)
        if self._name in self._owner.WITHIN:
            field = property(get_within)
        setattr(self._owner, self._name, field)
        return field

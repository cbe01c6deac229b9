"""The protocol by which data that is several arrays can be registered."""

import copy
import keyword
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

BUFFER_NAMES: set[str] = set()
"""Of all types so far, so that a C parameter `a_indptr` can be told from a misspelt array."""


class DataType:
    """The base of a class whose objects `wb.register` takes.

    `buffers` names the attributes that hold its NumPy arrays, and `read_only` those of them that no
    task writes. It may have a `shape`, rows first, which is otherwise that of the first buffer, and
    a `size`, for names such as `a_size`, which is otherwise its rows.
    """

    buffers: ClassVar[Sequence[str]] = ()
    read_only: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        names, title = cls.buffers, cls.__name__
        if isinstance(names, str) or isinstance(cls.read_only, str):
            raise TypeError(f"buffers and read_only of {title} are tuples of names, as in ('x',).")
        for name in names:
            usable = str(name).isidentifier() and not keyword.iskeyword(name) and name[0] != "_"
            if not usable or name in ("shape", *vars(DataType)) or names.count(name) > 1:
                raise TypeError(f"{title} cannot have a buffer named {name!r}. Rename it.")
        if unknown := [name for name in cls.read_only if name not in names]:
            raise TypeError(f"{unknown[0]!r} is read_only in {title}, so add it to its buffers.")
        BUFFER_NAMES.update(names)

    def footprint(self) -> str:
        """Return short text that is equal for objects on which a task takes equally long."""
        arrays = [getattr(self, name) for name in self.buffers]
        words = (f"{array.dtype.str[1:]}{list(array.shape)}".replace(" ", "") for array in arrays)
        return f"{type(self).__name__}({' '.join(words)})"

    def describe(self) -> str:
        """Return what a handle on it says of itself."""
        return f"{type(self).__name__}, shape {self._extent()}"

    def rows(self, start: int, stop: int) -> "DataType":
        """Return these rows as an object of their own.

        Each of its buffers is a slice of this object's, or else is new and `read_only`.
        """
        raise TypeError(
            f"{type(self).__name__} cannot be partitioned. Give it a method `rows(start, stop)`."
        )

    def _extent(self) -> tuple[int, ...]:
        shape = getattr(self, "shape", getattr(self, self.buffers[0]).shape)
        return tuple(map(operator.index, shape))

    def _around(self, arrays: Mapping[str, Any]) -> Self:
        """Return a shallow copy that has other buffers."""
        twin = copy.copy(self)
        for name, array in arrays.items():
            object.__setattr__(twin, name, array)  # It may be a frozen dataclass.
        return twin

    def _on_host(self, arrays: Mapping[str, Any]) -> object:
        """Return what the user sees of these NumPy arrays."""
        return self._around(arrays)

    def _on_cuda(self, arrays: Mapping[str, Any]) -> object:
        """Return what a `cupy` variant sees of these CuPy arrays."""
        return self._around(arrays)

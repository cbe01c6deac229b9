"""The homes of arrays that do not lie on the host."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from workbench.basics.boxes import Box, extent
from workbench.data.store import lies_densely
from workbench.devices.base import Adopted
from workbench.devices.disk import DiskArray
from workbench.devices.sources.elsewhere import Directions
from workbench.devices.sources.source import Source
from workbench.modes import Array

F = TypeVar("F", DiskArray, Source)


@dataclass(frozen=True)
class FileHome(Generic[F]):
    node: int
    file: F
    address = 0

    def holds_densely(self, box: Box) -> bool:
        return False

    def read(self, box: Box) -> Array:
        values = np.empty(extent(box), self.file.dtype)
        self.file.read(box, values)
        return values


class DiskHome(FileHome[DiskArray]):
    """Where new data spills."""


@dataclass(frozen=True)
class SourceHome(FileHome[Source]):
    """What `wb.open` was given."""

    # How a cluster's workers get to it, and for each node that has tried, whether it could.
    directions: Directions | None = None
    is_shared_with: dict[int, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class DeviceHome:
    node: int
    adopted: Adopted
    original: object

    @property
    def address(self) -> int:
        return self.adopted.address

    def holds_densely(self, box: Box) -> bool:
        return lies_densely(box, self.adopted.window.shape, self.adopted.window.dtype.itemsize)

    def read(self, box: Box) -> Array:
        return self.adopted.read(box)

    def stand_in(self) -> Array:
        """Return an array at the same addresses, to be compared with others and never read."""
        window = self.adopted.window
        return np.asarray(_Addresses(self.adopted.address, window.shape, window.dtype)).view(
            _Opaque
        )


class _Addresses:
    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address or 1, True),  # An empty array may have no address.
            "shape": shape,
            "typestr": dtype.str,
        }


class _Opaque(np.ndarray[Any, Any]):
    def __repr__(self) -> str:
        return f"<an array on a device, of shape {self.shape}>"

    __str__ = __repr__

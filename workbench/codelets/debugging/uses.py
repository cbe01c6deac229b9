"""A task's buffers by name, and their bytes wherever they lie."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets.calling.arguments import Arguments, Slot
from workbench.codelets.variant import Variant
from workbench.devices.base import Buffer, Window
from workbench.modes import Array, Mode

BYTE = np.dtype(np.uint8)


class Use(NamedTuple):
    parameter: str
    # That of the parameter, with the index in a list or the name of a part.
    name: str
    slot: Slot
    mode: Mode


def uses_of(arguments: Arguments, variant: Variant) -> Iterator[Use]:
    for name in arguments.places:
        slots = arguments.slots(name, variant)
        if isinstance(slots, dict):
            named = {f"{name}.{key}": slot for key, slot in slots.items()}
        elif isinstance(slots, list):
            named = {f"{name}[{index}]": slot for index, slot in enumerate(slots)}
        else:
            named = {name: slots}
        for title, slot in named.items():
            yield Use(name, title, slot, arguments.handles[slot.access][1])


def address(buffer: Any) -> Hashable:
    """Return what is equal for the same data given twice."""
    if isinstance(buffer, Window):
        start = getattr(buffer.buffer, "address", 0)
        return start + buffer.offset if start else (address(buffer.buffer), buffer.offset)
    if isinstance(buffer, np.ndarray):
        return buffer.ctypes.data
    return int(getattr(buffer, "address", 0) or getattr(buffer, "int_ptr", 0) or id(buffer))


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(BYTE)


def window(buffer: Buffer, nbytes: int, offset: int = 0) -> Window:
    return Window(buffer, offset, (nbytes,), (1,), BYTE)

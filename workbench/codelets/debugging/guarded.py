"""The calls and launchers that put a task through an `Examination`."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets.arguments import Arguments, Slot
from workbench.codelets.debugging.examination import Examination
from workbench.codelets.debugging.images import Piece
from workbench.codelets.functions import FunctionVariant
from workbench.codelets.jit import NumbaVariant
from workbench.codelets.launchers import make_call
from workbench.codelets.shipped import call_entry
from workbench.codelets.variant import Variant
from workbench.core.model import HOST
from workbench.dispatch.jobs import Launcher
from workbench.drivers.base import Buffer, Driver, Fence, Window
from workbench.modes import Array, Mode

_BYTE = np.dtype(np.uint8)


class _Use(NamedTuple):
    name: str
    slot: Slot
    mode: Mode


def guarded_call(arguments: Arguments) -> Callable[[Sequence[Array]], None]:
    """Return what runs the host's variant on a task's arrays."""
    variant = arguments.plan.variants[HOST]
    assert isinstance(variant, FunctionVariant)
    call: Callable[[Sequence[Array]], object]
    if isinstance(variant, NumbaVariant):
        entry = variant.compile(arguments.plan.usage, checked=True)
        call = partial(call_entry, entry.address, arguments.packed_scalars(entry))
    else:
        call = make_call(arguments, variant)
    return partial(_on_host, call, list(_uses(arguments, variant)), _repeats(variant))


def guarded_launcher(arguments: Arguments, node: int, launcher: Launcher) -> Launcher:
    """The driver that it gets must end each operation before it returns."""
    variant = arguments.plan.variants[node]
    return partial(_on_device, launcher, list(_uses(arguments, variant)), _repeats(variant))


def _repeats(variant: Variant) -> bool:
    """Say whether nobody would notice that it runs more than once."""
    if variant.prints or variant.target in ("python", "cupy"):
        return False
    family = variant.snapshot.family.values() if isinstance(variant, FunctionVariant) else ()
    return not any({"print", "objmode"} & {*member.code.co_names} for member in family)


def _uses(arguments: Arguments, variant: Variant) -> Iterator[_Use]:
    for name in arguments.places:
        slots = arguments.slots(name, variant)
        if isinstance(slots, dict):
            named = {f"{name}.{key}": slot for key, slot in slots.items()}
        elif isinstance(slots, list):
            named = {f"{name}[{index}]": slot for index, slot in enumerate(slots)}
        else:
            named = {name: slots}
        for title, slot in named.items():
            yield _Use(title, slot, arguments.handles[slot.access][1])


def _pieces(
    uses: Sequence[_Use], buffers: Sequence[Any], read: Callable[[Any, int], Array]
) -> tuple[dict[Piece, Any], list[Piece]]:
    """Return each distinct buffer by its piece, and the piece of each use."""
    found: dict[Hashable, Piece] = {}
    real, of_use = {}, []
    for name, slot, mode in uses:
        buffer, new = slot.pick(buffers), Piece(name, slot.dtype, slot.shape, False)
        # The same data given twice is one buffer, with the union of its modes.
        piece = found.setdefault((_address(buffer), new.nbytes or name), new)
        piece.is_written |= mode.writes
        if mode.reads and piece.values is None:
            piece.values = read(buffer, piece.nbytes)
        real[piece] = buffer
        of_use.append(piece)
    return real, of_use


def _address(buffer: Any) -> int:
    if isinstance(buffer, np.ndarray):
        return buffer.ctypes.data
    return getattr(buffer, "address", id(buffer))


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(_BYTE)


def _on_host(
    call: Callable[[Sequence[Array]], object],
    uses: Sequence[_Use],
    repeats: bool,
    arrays: Sequence[Array],
) -> None:
    real, of_use = _pieces(uses, arrays, lambda array, _: _bytes(array))

    def run(images: list[Array]) -> None:
        image_of, views = dict(zip(real, images, strict=True)), []
        for use, piece in zip(uses, of_use, strict=True):
            views.append(replace(piece, shape=use.slot.shape).array(image_of[piece]))
            views[-1].flags.writeable = use.mode.writes
        try:
            call(views)
        except (ValueError, IndexError) as error:
            _advise(error, uses)
            raise

    results = Examination(list(real), run, repeats=repeats, on_host=True).results()
    result_of = dict(zip(real, results, strict=True))
    for use, piece in zip(uses, of_use, strict=True):
        if use.mode.writes:
            _bytes(use.slot.pick(arrays))[:] = piece.inside(result_of[piece])


def _advise(error: Exception, uses: Sequence[_Use]) -> None:
    """NumPy's own errors name neither the argument nor the remedy."""
    if "read-only" in str(error):
        names = ", ".join(repr(use.name) for use in uses if not use.mode.writes)
        error.add_note(f"It may only read {names}. To write one, declare it wb.RW.")
    elif type(error) is IndexError and "place" not in vars(error):
        shapes = ", ".join(f"{use.name!r} is {use.slot.shape}" for use in uses)
        error.add_note(f"Keep each index within its array's shape: {shapes}.")


def _on_device(
    launcher: Launcher,
    uses: Sequence[_Use],
    repeats: bool,
    driver: Driver,
    buffers: Sequence[Buffer],
) -> Fence:
    real, of_use = _pieces(uses, buffers, partial(_download, driver))
    scratch: list[Buffer] = []
    given = [list(each) if isinstance(each, tuple) else each for each in buffers]
    fences: list[Fence] = []

    def run(images: list[Array]) -> None:
        for buffer, image in zip(scratch, images, strict=True):
            driver.copy_now(image, _window(buffer, image.size))
        fences.append(launcher(driver, given))
        for buffer, image in zip(scratch, images, strict=True):
            driver.copy_now(_window(buffer, image.size), image)

    try:
        inner = {}
        for piece in real:
            scratch.append(_allocate(driver, piece))
            inner[piece] = driver.offset(scratch[-1], piece.guard)
        for (_, slot, _), piece in zip(uses, of_use, strict=True):
            if slot.part is None:
                given[slot.access] = inner[piece]
            else:
                given[slot.access][slot.part] = inner[piece]
        results = Examination(list(real), run, repeats=repeats, on_host=False).results()
    finally:
        for buffer in scratch:
            driver.free(buffer)
    for (piece, buffer), image in zip(real.items(), results, strict=True):
        if piece.is_written:
            driver.copy_now(piece.inside(image), _window(buffer, piece.nbytes))
    return fences[0]


def _allocate(driver: Driver, piece: Piece) -> Buffer:
    try:
        return driver.allocate(piece.nbytes + 2 * piece.guard)
    except MemoryError as error:
        raise MemoryError(
            f"With debug=True a kernel works on a copy of {piece.name!r}, for which there is no "
            f"room ({error}). Use smaller tiles, or a lower memory_limit."
        ) from None


def _window(buffer: Buffer, nbytes: int) -> Window:
    return Window(buffer, 0, (nbytes,), (1,), _BYTE)


def _download(driver: Driver, buffer: Buffer, nbytes: int) -> Array:
    values = np.empty(nbytes, _BYTE)
    driver.copy_now(_window(buffer, nbytes), values)
    return values

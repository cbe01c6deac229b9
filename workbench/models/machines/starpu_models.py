"""StarPU's history models: the mean time of a codelet, by device and footprint."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from workbench.errors import RunFileError
from workbench.models.machine_checks import HUGE
from workbench.models.machines.starpu_lines import Lines, warn

_VERSIONS = (42, 44, 45)
_KINDS = {0: "cpu", 1: "cuda", 2: "opencl", 7: "hip", 8: "sycl"}

# A kind and StarPU's id for it. All the cores are the CPU 0.
Device = tuple[str, int]


class Timing(NamedTuple):
    device: Device
    model: str
    footprint: str
    size: int
    seconds: float


def read(folder: Path, machine: str) -> list[Timing]:
    """Return all that the folder `codelets` has on a machine, each model in its latest version."""

    def preference(path: Path) -> tuple[bool, int]:
        return int(path.parent.name) in _VERSIONS, int(path.parent.name)

    paths = [
        path
        for path in folder.glob("*/[!.]*")
        if path.name.endswith(f".{machine}") and path.parent.name.isdecimal() and path.is_file()
    ]
    latest = {path.name.removesuffix(f".{machine}"): path for path in sorted(paths, key=preference)}
    timings = []
    for model, path in sorted(latest.items()):
        try:
            timings += _read_model(path, model)
        except (RunFileError, OSError) as error:
            # A folder gathers the models of every program that ever ran, and a replay needs few.
            warn(f"The model {model!r} is left out. {error}")
    return timings


def _read_model(path: Path, model: str) -> list[Timing]:
    """Return the times of the fastest implementations."""
    lines = Lines(path)
    if not lines:
        return []  # An interrupted StarPU leaves such files, and passes over them itself.
    version = lines.count("the version of a model")
    if version not in _VERSIONS:
        lines.refuse(f"its version is {version}, and those that can be read are {_VERSIONS}")
    best: dict[tuple[Device, int], Timing] = {}
    for device in _by_kind(lines) if version == 42 else _by_combination(lines):
        for _ in range(lines.count("the number of implementations")):
            for footprint, size, seconds in _history(lines, version):
                if device is None:
                    continue
                if (device, footprint) not in best or seconds < best[device, footprint].seconds:
                    best[device, footprint] = Timing(
                        device, model, f"{footprint:08x}", size, seconds
                    )
    if lines:
        lines.words("the end")
        lines.refuse("there is more than the file's counts announce")
    return [best[key] for key in sorted(best)]


def _by_combination(lines: Lines) -> Iterator[Device | None]:
    """Read the head of each block, and yield its device, or None if several work together."""
    for _ in range(lines.count("the number of combinations")):
        parts = [
            [lines.count(f"a device's {what}") for what in ("type", "id", "number of cores")]
            for _ in range(lines.count("the number of devices"))
        ]
        match parts:
            case [[kind, number, 1]] if kind in _KINDS:
                yield _KINDS[kind], number if kind else 0
            case _:
                yield None


def _by_kind(lines: Lines) -> Iterator[Device | None]:
    """The same for version 42, which lists the kinds in a fixed order."""
    kind = 0
    while lines:
        for number in range(lines.count("the number of devices")):
            for others in range(lines.count("the number of workers")):
                yield (_KINDS[kind], number) if kind in _KINDS and not others else None
        kind += 1


def _history(lines: Lines, version: int) -> Iterator[tuple[int, int, float]]:
    entries = lines.count("the number of entries")
    lines.words("a linear regression", 9, 9)
    lines.words("a non-linear regression", 3, 3)
    if version >= 45:
        lines.whole(lines.words("a multiple regression")[0], "a number of coefficients")
    for _ in range(entries):
        # Old rows lack the flops, which come third.
        row = lines.words("a row of a history", 7, 8)
        footprint, size = lines.whole(row[0], "a footprint", 16), lines.whole(row[1], "a size")
        mean, samples = lines.real(row[-5], "a mean time"), lines.whole(row[-1], "a count")
        if samples and not math.isnan(mean):
            if not 0 <= mean <= HUGE:
                lines.refuse(f"{row[-5]!r:.40} is not a mean time")
            yield footprint, size, mean * 1e-6

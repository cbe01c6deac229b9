"""StarPU's history models: the mean time of a codelet, by device and footprint."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from workbench.machines.starpu_lines import Lines
from workbench.runs.descriptions import Duration
from workbench.runs.machine_checks import HUGE

VERSIONS = (42, 44, 45)
_KINDS = {0: "cpu", 1: "cuda", 2: "opencl"}

# A kind and StarPU's id for it. All the cores are the CPU 0.
Device = tuple[str, int]


def read(path: Path, model: str, makes: Mapping[Device, str]) -> list[Duration]:
    """Return the durations on these devices, each of the fastest implementation."""
    lines = Lines(path)
    if not lines:
        return []  # An interrupted StarPU leaves such files, and passes over them itself.
    version = lines.count("the version of a model")
    if version not in VERSIONS:
        lines.refuse(f"its version is {version}, and those that can be read are {VERSIONS}")
    best: dict[tuple[str, int], Duration] = {}
    for device in _by_kind(lines) if version == 42 else _by_combination(lines):
        for _ in range(lines.count("the number of implementations")):
            for footprint, size, seconds in _history(lines, version):
                if device is None or (make := makes.get(device)) is None:
                    continue
                if (make, footprint) not in best or seconds < best[make, footprint].seconds:
                    best[make, footprint] = Duration(make, model, f"{footprint:08x}", size, seconds)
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

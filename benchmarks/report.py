"""Results, as a table and as JSON."""

import contextlib
import importlib.metadata
import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from workbench.devices import cpu
from workbench.devices.detection import choose

_PACKAGES = ("codelet-workbench", "numba", "numpy", "scipy", "dask", "cupy-cuda12x", "cupy-cuda13x")
_LINE = "{:<12} {:>7}  {:<38} {:>8}  {:<17} {:>8} {:>8}  {:<19} {}"
HEADING = _LINE.format(
    "benchmark", "workers", "figure", "ours", "peer", "theirs", "ratio", "target", ""
)
_VERDICTS = {True: "met", False: "MISSED", None: "unknown"}


@dataclass(frozen=True)
class Target:
    """A bound on a row's ratio, or on our own figure if the row has no peer."""

    relation: Literal["≤", "≥", "1 ±"]
    bound: float

    def holds_for(self, value: float) -> bool:
        if self.relation == "1 ±":
            return abs(value - 1) <= self.bound
        return value <= self.bound if self.relation == "≤" else value >= self.bound

    def __str__(self) -> str:
        return f"{self.relation} {self.bound:.3g}"


def at_most(bound: float) -> Target:
    return Target("≤", bound)


def at_least(bound: float) -> Target:
    return Target("≥", bound)


def within(share: float) -> Target:
    return Target("1 ±", share)


@dataclass(frozen=True)
class Row:
    """One of our figures beside a peer's. Where either is missing, `note` says why."""

    benchmark: str
    workers: int
    figure: str
    ours: float | None
    peer: str = ""
    theirs: float | None = None
    note: str = ""
    samples: dict[str, list[float]] = field(default_factory=dict)
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        """Ours over theirs."""
        return self.ours / self.theirs if self.ours is not None and self.theirs else None

    @property
    def met(self) -> bool | None:
        """Whether the target is met, or None if there is no target or no figure to judge."""
        value = self.ratio if self.peer else self.ours
        return None if self.target is None or value is None else self.target.holds_for(value)

    def with_target(self, target: Target | None) -> "Row":
        return replace(self, target=target)

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "ratio": self.ratio, "met": self.met}

    def __str__(self) -> str:
        ours, theirs, ratio = map(_number, (self.ours, self.theirs, self.ratio))
        target = f"{self.target}: {_VERDICTS[self.met]}" if self.target else ""
        cells = (self.benchmark, self.workers, self.figure, ours, self.peer, theirs, ratio, target)
        return _LINE.format(*cells, self.note).rstrip()


def tally(rows: Sequence[Row]) -> str:
    """Say how many of the rows' targets are met."""
    verdicts = Counter(row.met for row in rows if row.target)
    return (
        f"Targets: {verdicts[True]} met, {verdicts[False]} missed, "
        f"{verdicts[None]} that this machine cannot judge."
    )


def _number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def hardware() -> dict[str, Any]:
    """Describe the machine and the software that the figures come from."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "processor": cpu.processor_name(),
        "cores": cpu.usable_cores(),
        "memory_bytes": cpu.memory_bytes(),
        "devices": {device.name: device.hardware for device in choose(None)},
        "system": platform.platform(),
        "versions": versions,
    }

"""The links of a machine that StarPU has measured, and the buses that they share."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.models.descriptions import BusInfo, LinkInfo
from workbench.models.machine_checks import HUGE
from workbench.models.machines.parts import HOST_BUS
from workbench.models.machines.starpu_lines import Lines
from workbench.models.machines.starpu_platform import Platform

Ends = tuple[int, int]
# The matrices and the platform may come from two measurements, which differ by about this much.
_NOISE = 1.02


def read(
    config: Path, rows: Sequence[int], hosts: Sequence[str], platform: Platform
) -> tuple[tuple[LinkInfo, ...], tuple[BusInfo, ...]]:
    """For each node, `rows` has its place in the matrices and `hosts` its id in the platform."""
    routes = {
        (source, target): platform.routes.get((hosts[source], hosts[target]), [HOST_BUS])
        for source, target in itertools.permutations(range(len(hosts)), 2)
        if 0 in (source, target) or _are_peers(hosts[source], hosts[target], platform)
    }
    if not routes:
        return (), ()
    cells = {ends: (rows[ends[0]], rows[ends[1]]) for ends in routes}
    rates = _matrix(config.with_suffix(".bandwidth"), cells, "a bandwidth in MB/s", 1e-6)
    delays = _matrix(config.with_suffix(".latency"), cells, "a latency in µs", 0)
    links = [
        LinkInfo(*ends, delays[ends] * 1e-6, rates[ends] * 1e6)
        for ends in routes
        if ends in rates and ends in delays
    ]
    users: dict[str, set[LinkInfo]] = {}
    for link in links:
        for name in routes[link.source, link.target]:
            if platform.bandwidths.get(name):
                users.setdefault(name, set()).add(link)
    buses = _binding(users, platform)
    return tuple(
        replace(link, buses=tuple(i for i, bus in enumerate(buses) if link in users[bus.name]))
        for link in links
    ), buses


def _are_peers(source: str, target: str, platform: Platform) -> bool:
    if platform.routes:
        return (source, target) in platform.routes
    return any(source.startswith(kind) and target.startswith(kind) for kind in ("CUDA", "HIP"))


def _matrix(path: Path, cells: Mapping[Ends, Ends], what: str, least: float) -> dict[Ends, float]:
    """Return the figure of each link. One between devices may have none."""
    lines, figures = Lines(path), {}
    size = max(map(max, cells.values())) + 1
    for row in range(size):
        words = lines.words(f"the row of {size} or more figures from node {row}", size)
        for ends, (source, target) in cells.items():
            if source == row:
                figure = lines.real(words[target], what)
                if least <= figure <= HUGE / 1e6:
                    figures[ends] = figure
                elif 0 in ends:
                    lines.refuse(f"{words[target]!r:.40}, in column {target + 1}, is not {what}")
    return figures


def _binding(users: Mapping[str, set[LinkInfo]], platform: Platform) -> tuple[BusInfo, ...]:
    """Return the buses that can ever slow a transfer. Most of a PCI tree cannot."""
    candidates = []
    for name, links in users.items():
        rate, fastest = platform.bandwidths[name], max(link.bandwidth for link in links)
        if len(links) > 1 or name == HOST_BUS:
            candidates.append(BusInfo(name, fastest if rate < fastest < rate * _NOISE else rate))
    candidates.sort(key=lambda bus: (bus.name != HOST_BUS, bus.bandwidth, -len(users[bus.name])))
    kept: list[BusInfo] = []
    for bus in candidates:
        if not any(k.bandwidth <= bus.bandwidth and users[k.name] >= users[bus.name] for k in kept):
            kept.append(bus)
    return tuple(kept)

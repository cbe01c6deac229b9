"""A machine from one of StarPU's sampling folders."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from workbench.errors import RunFileError
from workbench.models.descriptions import (
    Calibration,
    Duration,
    NodeInfo,
    WorkerInfo,
    worker_numbers,
)
from workbench.models.machines import starpu_bus, starpu_models, starpu_platform
from workbench.models.machines.parts import Parts
from workbench.models.machines.starpu_lines import Lines, refuse, warn
from workbench.models.machines.starpu_models import Device

# The kinds of card, with their names in the platform's file.
_CARDS = {"cuda": "CUDA", "opencl": "OpenCL", "hip": "HIP", "sycl": "SYCL"}
_MOST_CARDS = 64
_MOST = {"cpus": 16_384, "numa": 1024, **dict.fromkeys(_CARDS, _MOST_CARDS)}


def is_starpus(path: Path) -> bool:
    return path.is_dir() or (path.suffix == ".config" and path.parent.resolve().name == "bus")


def read(path: Path) -> Parts:
    """`path` is a folder with one machine, or the `bus/NAME.config` of any."""
    config = _find_config(path) if path.is_dir() else path
    name, counts, platform = config.stem, _counts(config), _platform(config)
    timings = starpu_models.read(config.parent.resolve().parent / "codelets", name)
    rows = _cards(config, counts)
    cards = [*rows, *_uncounted_cards(config, counts, {timing.device for timing in timings})]
    nodes, hosts = [NodeInfo("host", name, platform.memory.get("RAM", 0))], ["RAM"]
    for kind, number in cards:
        hosts.append(host := f"{_CARDS[kind]}{number}")
        # StarPU times each card on its own, so each is a make of its own.
        hardware = f"{platform.hardware.get(host, name)} #{number}"
        nodes.append(NodeInfo(f"{kind}:{number}", hardware, platform.memory.get(host, 0)))
    makes = {device: node.make for device, node in zip([("cpu", 0), *cards], nodes, strict=True)}
    links, buses = starpu_bus.read(config, [0, *rows.values()], hosts[: len(rows) + 1], platform)
    durations = tuple(Duration(makes[t.device], *t[1:]) for t in timings if t.device in makes)
    workers = _workers(nodes, cpus=counts["cpus"] - len(cards))
    return Parts(tuple(nodes), workers, Calibration(links, buses, durations))


def _cards(config: Path, counts: Mapping[str, int]) -> dict[Device, int]:
    """Return each card's row in the matrices, which list the nodes in the order of the counts."""
    kinds = {kind: count for kind, count in counts.items() if kind not in ("cpus", "numa")}
    starts = itertools.accumulate(kinds.values(), initial=max(counts.get("numa", 0), 1))
    rows: dict[Device, int] = {}
    for (kind, count), start in zip(kinds.items(), starts, strict=False):
        if kind in _CARDS:
            # OpenCL and HIP list the CUDA cards again, so only those beyond them are others.
            first = counts.get("cuda", 0) if kind in ("opencl", "hip") else 0
            rows |= {(kind, number): start + number for number in range(first, count)}
        elif count:
            warn(
                f"{config} counts {count} of the kind {kind.upper()}, which the machine leaves "
                f"out. Only CPUs and {', '.join(_CARDS.values())} cards can be simulated."
            )
    return rows


def _uncounted_cards(config: Path, counts: Mapping[str, int], timed: set[Device]) -> list[Device]:
    """StarPU 1.4 runs tasks on HIP cards, but neither counts them nor measures their links."""
    cards = sorted(card for card in timed if card[0] == "hip" and card[1] < _MOST_CARDS)
    if counts.get("hip") or not cards:
        return []
    warn(
        f"The models time HIP cards that {config} does not count, so the machine has them with no "
        "memory limit and assumed links. Give theirs with `machine.edited(memory=, bandwidth=)`."
    )
    return cards


def _find_config(folder: Path) -> Path:
    for inside in ("bus", "sampling/bus", ".starpu/sampling/bus", "."):
        configs = sorted((folder / inside).glob("[!.]*.config"))
        if len(configs) == 1:
            return configs[0]
        if configs:
            raise RunFileError(
                f"{folder} has several machines: {', '.join(config.stem for config in configs)}. "
                f"Give the file of one, such as {configs[0]}."
            )
    raise RunFileError(
        f"{folder} has no bus/NAME.config, so it is none of StarPU's sampling folders. Give one "
        "such as ~/.starpu/sampling, or a file that `machine.save` wrote."
    )


def _counts(config: Path) -> dict[str, int]:
    """Which lines there are depends on StarPU's version, so their comments tell them apart."""
    lines, counts = Lines(config), dict[str, int]()
    while lines:
        count = lines.count("a count of cores or devices")
        label = re.search(r"number of (\w+)", lines.comment.lower())
        if not label:
            lines.refuse("the count lacks a comment such as '# Number of CPUs'")
        if count > _MOST.get(label[1], count):
            lines.refuse(f"{count:,} is more than the {_MOST[label[1]]:,} that can be read")
        counts[label[1]] = count
    if not counts.get("cpus"):
        refuse(config, None, "it counts no CPUs")
    return counts


def _platform(config: Path) -> starpu_platform.Platform:
    for ending in ("platform.v4.xml", "platform.xml"):
        if (path := config.with_name(f"{config.stem}.{ending}")).exists():
            return starpu_platform.read(path)
    return starpu_platform.Platform()


def _workers(nodes: list[NodeInfo], cpus: int) -> tuple[WorkerInfo, ...]:
    workers = [WorkerInfo(f"cpu:{index}", 0) for index in range(cpus)]
    workers += [WorkerInfo(node.name, index) for index, node in enumerate(nodes) if index]
    numbers = worker_numbers(nodes, workers)
    return tuple(replace(w, number=number) for w, number in zip(workers, numbers, strict=True))

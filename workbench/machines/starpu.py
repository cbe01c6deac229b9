"""A machine from one of StarPU's sampling folders."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from workbench.errors import RunFileError
from workbench.machines import starpu_bus, starpu_models, starpu_platform
from workbench.machines.parts import Parts
from workbench.machines.starpu_lines import Lines, refuse
from workbench.machines.starpu_models import Device
from workbench.runs.descriptions import Calibration, Duration, NodeInfo, WorkerInfo, worker_numbers

_PLATFORM_NAMES = {"cuda": "CUDA", "opencl": "OpenCL"}
_MOST = {"cpus": 16_384, "numa": 1024, "cuda": 64, "opencl": 64}


def is_starpus(path: Path) -> bool:
    return path.is_dir() or (path.suffix == ".config" and path.parent.resolve().name == "bus")


def read(path: Path) -> Parts:
    """`path` is a folder with one machine, or the `bus/NAME.config` of any."""
    config = _find_config(path) if path.is_dir() else path
    name, counts = config.stem, _counts(config)
    platform = _platform(config)
    # OpenCL lists the CUDA cards again, so only those beyond them are others.
    cards = [("cuda", number) for number in range(counts["cuda"])]
    cards += [("opencl", number) for number in range(counts["cuda"], counts["opencl"])]
    nodes, hosts, rows = [NodeInfo("host", name, platform.memory.get("RAM", 0))], ["RAM"], [0]
    for kind, number in cards:
        hosts.append(host := f"{_PLATFORM_NAMES[kind]}{number}")
        rows.append(max(counts["numa"], 1) + number + (counts["cuda"] if kind == "opencl" else 0))
        # StarPU times each card on its own, so each is a make of its own.
        hardware = f"{platform.hardware.get(host, name)} #{number}"
        nodes.append(NodeInfo(f"{kind}:{number}", hardware, platform.memory.get(host, 0)))
    makes = {device: node.make for device, node in zip([("cpu", 0), *cards], nodes, strict=True)}
    links, buses = starpu_bus.read(config, rows, hosts, platform)
    durations = _durations(config.parent.resolve().parent / "codelets", name, makes)
    workers = _workers(nodes, cpus=counts["cpus"] - len(cards))
    return Parts(tuple(nodes), workers, Calibration(links, buses, durations))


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
    lines, counts = Lines(config), dict.fromkeys(_MOST, 0)
    while lines:
        count = lines.count("a count of cores or devices")
        label = re.search(r"number of (\w+)", lines.comment.lower())
        if not label:
            lines.refuse("the count lacks a comment such as '# Number of CPUs'")
        if count > _MOST.get(label[1], count):
            lines.refuse(f"{count:,} is more than the {_MOST[label[1]]:,} that can be read")
        counts[label[1]] = count
    if not counts["cpus"]:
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


def _durations(folder: Path, name: str, makes: Mapping[Device, str]) -> tuple[Duration, ...]:
    """Each model comes from the latest version that has it and can be read."""

    def preference(path: Path) -> tuple[bool, int]:
        return int(path.parent.name) in starpu_models.VERSIONS, int(path.parent.name)

    paths = [
        path
        for path in folder.glob("*/[!.]*")
        if path.name.endswith(f".{name}") and path.parent.name.isdecimal() and path.is_file()
    ]
    latest = {path.name.removesuffix(f".{name}"): path for path in sorted(paths, key=preference)}
    return tuple(
        duration
        for model, path in sorted(latest.items())
        for duration in starpu_models.read(path, model, makes)
    )

"""The host: how many cores this process may use, and how much memory there is."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    """Return the cores that this process's affinity and its container's CPU quota allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, min([cores, *(math.ceil(quota) for quota in _quotas(root))]))


def _groups(root: Path) -> Iterator[Path]:
    """Yield this process's control group and each above it, as paths within a hierarchy."""
    groups = [line.split(":", 2)[-1] for line in _read(root / "proc/self/cgroup").splitlines()]
    for folder in {
        folder for group in ("/", *groups) for folder in (Path(group), *Path(group).parents)
    }:
        yield folder.relative_to("/")


def _quotas(root: Path) -> Iterator[float]:
    """Yield each control group's quota, in cores."""
    mount = root / "sys/fs/cgroup"
    for group in _groups(root):
        version_1 = [_read(mount / "cpu" / group / f"cpu.cfs_{n}_us") for n in ("quota", "period")]
        for fields in (_read(mount / group / "cpu.max").split(), version_1):
            if len(fields) == 2 and all(field.isdigit() for field in fields):
                yield int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def processor_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def memory_bytes() -> int:
    return int(psutil.virtual_memory().total)


def available_bytes(root: Path = Path("/")) -> int:
    """Return the memory that the host, and this process's container, can still give."""
    return max(0, min([int(psutil.virtual_memory().available), *_headroom(root)]))


def _headroom(root: Path) -> Iterator[int]:
    mount = root / "sys/fs/cgroup"
    for group in _groups(root):
        for folder, files, prefix in (
            (mount / group, ("max", "current"), ""),
            (mount / "memory" / group, ("limit_in_bytes", "usage_in_bytes"), "total_"),
        ):
            limit, used = (_read(folder / f"memory.{name}") for name in files)
            if limit.isdigit() and used.isdigit():
                # Cached files count as used, but give way.
                cached = re.findall(
                    rf"^{prefix}(?:in)?active_file (\d+)", _read(folder / "memory.stat"), re.M
                )
                yield int(limit) - int(used) + sum(map(int, cached))

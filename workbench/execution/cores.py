"""How many CPU workers there are, and the cores that they are bound to."""

import os
from collections.abc import Sequence
from pathlib import Path

from workbench.devices.cpu import usable_cores


def cores_for_workers(cpus: int | None, bind: bool | Sequence[int]) -> list[int | None]:
    """Return a core, or None, for each CPU worker."""
    if bind is False:
        return [None] * (usable_cores() if cpus is None else cpus)
    if not hasattr(os, "sched_setaffinity"):
        raise ValueError("This system cannot bind threads to cores. Leave bind= out.")
    allowed = sorted(os.sched_getaffinity(0))
    if bind is True:
        cores = sorted(allowed, key=_rank_among_siblings)
        count = usable_cores() if cpus is None else cpus
    elif isinstance(bind, Sequence) and bind and all(core in allowed for core in bind):
        cores, count = list(bind), len(bind) if cpus is None else cpus
    else:
        raise ValueError(f"bind= is True, or a list of cores from {allowed}, not {bind!r}.")
    return [cores[index % len(cores)] for index in range(count)]


def _rank_among_siblings(core: int) -> int:
    """Return 0 for the first hardware thread of a physical core, so that those are used first."""
    try:
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return int(siblings.read_text().replace("-", ",").split(",")[0].strip() != str(core))
    except OSError:
        return 0

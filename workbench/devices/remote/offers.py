"""The memory nodes that a worker has to offer."""

import math
import socket

import psutil
from distributed import Worker

from workbench.devices import cpu
from workbench.devices.base import Device
from workbench.devices.detection import KINDS, detect
from workbench.devices.remote.messages import Offer

# Beyond this share of its limit, Dask pauses a worker, and soon after it kills it.
_SAFE_SHARE = 0.8


def machine_name() -> str:
    return socket.gethostname()


def identity(device: Device) -> str:
    """Return what is equal for a device that several processes of one machine see."""
    return f"{machine_name()} {device.uuid or device.identity}"


def find(worker: Worker) -> list[tuple[Offer, Device | None]]:
    threads, limit = worker.state.nthreads, worker.memory_manager.memory_limit
    capacity = min(cpu.memory_bytes(), limit or math.inf)
    own = Offer("", cpu.processor_name(), machine_name(), int(capacity), threads)
    # None is tried yet. That takes a context on each GPU, and most will go to other workers.
    devices: dict[str, Device] = {}
    for device in (device for kind in KINDS for device in detect(kind, threads)[0]):
        devices.setdefault(device.identity, device)
    return [(own, None), *((_offer(device), device) for device in devices.values())]


def free_bytes(worker: Worker, device: Device | None) -> int:
    free = device.free_bytes() if device else cpu.available_bytes()
    if (limit := worker.memory_manager.memory_limit) and (device is None or device.cores):
        free = min(free, int(_SAFE_SHARE * limit) - psutil.Process().memory_info().rss)
    return max(free, 0)


def _offer(device: Device) -> Offer:
    return Offer(
        *(device.name, device.hardware, identity(device), device.capacity),
        workers=1,
        is_gpu=not device.cores,
        largest_buffer=device.largest_buffer,
        doubles=device.doubles,
    )

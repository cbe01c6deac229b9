"""The memory nodes that a worker has to offer."""

import os
import socket

import psutil
from distributed import Worker

from workbench.drivers import cpu
from workbench.drivers.base import Device
from workbench.drivers.detection import choose
from workbench.remote.messages import Offer

# Beyond this share of its limit, Dask pauses a worker, and soon after it kills it.
_SAFE_SHARE = 0.8


def machine_name() -> str:
    return socket.gethostname()


def identity(device: Device) -> str:
    """Return what is equal for a device that several processes of one machine see."""
    # Each may be shown other GPUs, which it counts from 0.
    shown = "" if device.cores else os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return f"{machine_name()} {shown} {device.identity}"


def find(worker: Worker) -> list[tuple[Offer, Device | None]]:
    threads = worker.state.nthreads
    capacity, free = cpu.memory_bytes(), cpu.available_bytes()
    if limit := worker.memory_manager.memory_limit:
        capacity = min(capacity, limit)
        free = min(free, max(int(_SAFE_SHARE * limit) - psutil.Process().memory_info().rss, 0))
    own = Offer("", cpu.processor_name(), machine_name(), capacity, free, threads)
    return [(own, None), *((_offer(device), device) for device in choose(None, threads))]


def _offer(device: Device) -> Offer:
    return Offer(
        *(device.name, device.hardware, identity(device), device.capacity, device.free_bytes()),
        workers=1,
        is_gpu=not device.cores,
        largest_buffer=device.largest_buffer,
        largest_block=device.largest_block,
        doubles=device.doubles,
    )

"""The memory nodes that a worker has to offer."""

import math
import os
import socket

import psutil
from distributed import Worker

from workbench.drivers import cpu
from workbench.drivers.base import Device
from workbench.drivers.detection import choose, detect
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
    threads, limit = worker.state.nthreads, worker.memory_manager.memory_limit
    capacity = min(cpu.memory_bytes(), limit or math.inf)
    own = Offer("", cpu.processor_name(), machine_name(), int(capacity), threads)
    on_cores = [device for device in detect("opencl", threads)[0] if device.cores]
    devices = dict.fromkeys([*choose(None, threads), *on_cores])
    return [(own, None), *((_offer(device), device) for device in devices)]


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
        largest_block=device.largest_block,
        doubles=device.doubles,
    )

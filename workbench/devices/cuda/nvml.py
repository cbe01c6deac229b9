"""The free memory of an NVIDIA GPU, which its OpenCL driver does not tell."""

import ctypes
import functools
from ctypes import byref


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if nvml.nvmlInit_v2() else nvml


def free_bytes(hardware: str, bus: int | None) -> int | None:
    """Return what is free on the GPU of that name, or the least if `bus` does not say which."""
    nvml = _library()
    if nvml is None:
        return None
    count, free = ctypes.c_uint(), {}
    nvml.nvmlDeviceGetCount_v2(byref(count))
    for index in range(count.value):
        gpu, name = ctypes.c_void_p(), ctypes.create_string_buffer(96)
        # Total, free and used bytes; and 16 bytes of text, the domain, the bus and more.
        memory, place = (ctypes.c_uint64 * 3)(), (ctypes.c_uint * 32)()
        failed = (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu))
            or nvml.nvmlDeviceGetName(gpu, name, len(name))
            or nvml.nvmlDeviceGetMemoryInfo(gpu, memory)
        )
        if not failed and name.value.decode() == hardware:
            nvml.nvmlDeviceGetPciInfo_v3(gpu, place)
            free[index, place[5]] = memory[1]
    on_bus = [nbytes for (_, its_bus), nbytes in free.items() if its_bus == bus]
    return min(on_bus or free.values(), default=None)

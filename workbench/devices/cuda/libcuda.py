"""Calls straight into NVIDIA's driver, for what CuPy does too slowly or not at all."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

from workbench.devices.launch_limits import LaunchLimits
from workbench.engine.constants import FROM_LIBRARY
from workbench.engine.language.primitives import new_semaphore

NOT_READY = 600
# After these every call fails: memory errors, a timeout, an illegal address, a failed assertion,
# a stack overflow, an illegal instruction and their kin.
_FATAL = {214, 220, 226, 700, 702, 710, *range(714, 720), 721}
# A kernel must ask for more shared memory than this, static and dynamic together.
PLAIN_SHARED_BYTES = 48 * 1024
# Attributes of a device, and of a kernel.
_BLOCK_SIZES, _GRID_SIZES, _MOST_SHARED = (2, 3, 4), (5, 6, 7), 97
_MOST_DYNAMIC_SHARED = 8
_PORTABLE = 1
_DEVICE_ORDINAL = 9
_UNIFIED = 4
_ALIGNMENT = 16
# CUDA_MEMCPY2D: for each end x, y, kind of memory, host and device address, array and pitch; then
# the width and the rows.
_ROWS = struct.Struct("NNiPPPN" * 2 + "NN")


class _Library:
    """CuPy's calls let go of the GIL, and a busy notebook then keeps it for 5 ms.

    Those that every operation makes take microseconds, so here they keep it. A failure is only a
    status: unlike the CUDA runtime, the driver leaves no error for a later call to find.
    """

    def __init__(self) -> None:
        quick, self.slow = ctypes.PyDLL("libcuda.so.1"), ctypes.CDLL("libcuda.so.1")
        self.launch, self.record = quick.cuLaunchKernel, quick.cuEventRecord
        self.query, self.elapsed = quick.cuEventQuery, quick.cuEventElapsedTime
        self.push, self.pop = quick.cuCtxPushCurrent_v2, quick.cuCtxPopCurrent_v2
        self.launch.argtypes = [c_void_p, *[c_uint] * 7, *[c_void_p] * 3]
        self.record.argtypes, self.query.argtypes = [c_void_p] * 2, [c_void_p]
        self.elapsed.argtypes = [c_void_p] * 3
        self.copy, self.copy_rows = quick.cuMemcpyAsync, quick.cuMemcpy2DAsync_v2
        self.copy.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p]
        self.copy_rows.argtypes = [c_void_p] * 2
        self.attribute = quick.cuPointerGetAttribute
        self.wait = quick.cuStreamWaitEvent
        self.wait.argtypes = [c_void_p, c_void_p, c_uint]


library = functools.cache(_Library)


def check(status: int) -> None:
    if status:
        raise error(status)


def error(status: int) -> Exception:
    if status > FROM_LIBRARY // 2:
        return RuntimeError(
            f"One of its C calls has returned the status {status - FROM_LIBRARY}. "
            "`wb.Runtime(debug=True)` names the function."
        )
    name, text = ctypes.c_char_p(b"CUDA error %d" % status), ctypes.c_char_p()
    library().slow.cuGetErrorName(status, byref(name))
    library().slow.cuGetErrorString(status, byref(text))
    return RuntimeError(b": ".join(filter(None, (name.value, text.value))).decode())


def launch(function: int, sizes: Sequence[int], stream: int, values: Sequence[bytes]) -> None:
    """`sizes` are those of the grid, the block and the shared memory."""
    slot = -(-max(map(len, values), default=1) // _ALIGNMENT) * _ALIGNMENT
    packed = b"".join([value.ljust(slot) for value in values])
    first = c_void_p.from_buffer(ctypes.c_char_p(packed)).value or 0
    pointers = struct.pack(f"{len(values)}P", *range(first, first + len(packed), slot))
    check(library().launch(function, *sizes, stream, pointers, None))


def copy_rows(
    source: tuple[int, int], target: tuple[int, int], width: int, rows: int, stream: int
) -> None:
    """Enqueue a copy between addresses with pitches. Neither may be pageable, or it would block."""
    if rows == 1:
        check(library().copy(target[0], source[0], width, stream))
    else:
        ends = [
            word for at, pitch in (source, target) for word in (0, 0, _UNIFIED, 0, at, 0, pitch)
        ]
        check(library().copy_rows(_ROWS.pack(*ends, width, rows), stream))


class Context:
    """A device's primary context. A `with` block leaves the thread's own as it found it."""

    def __init__(self, index: int) -> None:
        self._library = library()
        self.index, self.handle = index, c_void_p()
        check(self._library.slow.cuDevicePrimaryCtxRetain(byref(self.handle), _device(index)))
        self._popped = byref(c_void_p())
        self._peers = {index}
        # It is held for a variant's C calls, since they may share a library's handle with others.
        self.lock = new_semaphore()

    def __enter__(self) -> None:
        check(self._library.push(self.handle))

    def __exit__(self, *exception: object) -> None:
        self._library.pop(self._popped)

    def fault(self) -> str | None:
        """Return the error that has ended this context, if one has. This does not wait."""
        cuda, status = self._library.slow, self._library.push(self.handle)
        if not status:
            status = cuda.cuMemGetInfo_v2(byref(c_size_t()), byref(c_size_t()))
            status = status or cuda.cuStreamQuery(None)
            self._library.pop(self._popped)
        return str(error(status)) if status in _FATAL else None

    def connect(self, other: "Context") -> None:
        """Ask for peer access. Where it is refused, CUDA itself copies through the host."""
        if other.index not in self._peers:
            self._peers.add(other.index)
            for near, far in ((self, other), (other, self)):
                with near:
                    self._library.slow.cuCtxEnablePeerAccess(far.handle, 0)

    def allocate_pinned(self, nbytes: int) -> int:
        with self:
            allocate, address = self._library.slow.cuMemHostAlloc, c_void_p()
            check(allocate(byref(address), c_size_t(nbytes), _PORTABLE))
        return address.value or 0

    def pin(self, address: int, nbytes: int) -> bool:
        with contextlib.suppress(RuntimeError), self:
            register = self._library.slow.cuMemHostRegister_v2
            return not register(c_void_p(address), c_size_t(nbytes), _PORTABLE)
        return False

    def unpin(self, address: int) -> None:
        with contextlib.suppress(RuntimeError), self:
            # Unpinning waits for the device too, but meanwhile blocks other threads' launches.
            self._library.slow.cuCtxSynchronize()
            self._library.slow.cuMemHostUnregister(c_void_p(address))


context = functools.cache(Context)


@functools.cache
def _device(index: int) -> c_int:
    device = c_int()
    check(library().slow.cuInit(0))
    check(library().slow.cuDeviceGet(byref(device), index))
    return device


def uuid_of(index: int) -> str:
    """CuPy reads a UUID as text, which ends at a zero. This also tells the parts of a GPU apart."""
    uuid = ctypes.create_string_buffer(16)
    check(library().slow.cuDeviceGetUuid_v2(uuid, _device(index)))
    return uuid.raw.hex()


def launch_limits(index: int, threads: int, static: int) -> LaunchLimits:
    """Return those of a kernel with these most threads in a block, and static shared bytes."""

    def ask(attribute: int) -> int:
        check(
            library().slow.cuDeviceGetAttribute(byref(value := c_int()), attribute, _device(index))
        )
        return value.value

    block, grid = tuple(map(ask, _BLOCK_SIZES)), tuple(map(ask, _GRID_SIZES))
    return LaunchLimits(threads, block, max(ask(_MOST_SHARED), PLAIN_SHARED_BYTES), static, grid)


def allow_dynamic_shared(index: int, kernel: int, nbytes: int) -> None:
    """`kernel` is a `CUkernel`, as numba-cuda has them, and not a `CUfunction`."""
    allow = library().slow.cuKernelSetAttribute
    check(allow(_MOST_DYNAMIC_SHARED, nbytes, c_void_p(kernel), _device(index)))


def device_of(address: int) -> int | None:
    """Return the index of the device that `address` is on, if CUDA knows it."""
    try:
        get = library().attribute
    except OSError:
        return None
    index = c_int()
    return None if get(byref(index), _DEVICE_ORDINAL, c_void_p(address)) else index.value

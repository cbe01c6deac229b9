"""cuBLAS, cuSOLVER and our own small kernels, as the C calls that a `cupy` variant yields.

The libraries expect Fortran order, so they see each of our C-ordered tiles as its transpose. Our
lower triangle is their upper one.
"""

import ctypes
import functools
import weakref
from typing import Any, TypeAlias

import numpy as np

from ._sources import source

Call: TypeAlias = tuple[Any, ...]

# The values of cuBLAS's enumerations.
LOWER, UPPER, PLAIN, TRANSPOSED, LEFT, RIGHT = 0, 1, 0, 1, 0, 1
# Scratch memory of up to this size is kept for good.
_KEPT_BYTES = 2**24


@functools.cache
def _cupy() -> Any:
    import cupy

    return cupy


class Libraries:
    """Those of one device, for one type of element."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        cuda, self._dtype = _cupy().cuda, dtype
        self._letter, real = ("D", "double") if dtype == np.float64 else ("S", "float")
        self._text = f"typedef {real} real;\n{source('panels.cu')}"
        self._scratch: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._kept = None
        # The libraries are found through CuPy's own bindings, and so are the ones that it uses.
        self._blas = ctypes.CDLL(cuda.cublas.__file__), cuda.cublas.create()
        # cuBLAS takes its factors by their addresses.
        self.zero, self.one, self.minus_one = np.array([[0], [1], [-1]], dtype)

    @functools.cached_property
    def _solver(self) -> tuple[ctypes.CDLL, int]:
        cusolver = _cupy().cuda.cusolver
        return ctypes.CDLL(cusolver.__file__), cusolver.create()

    def begin_blas(self) -> Call:
        library, handle = self._blas
        return library.cublasSetStream_v2, handle, _cupy().cuda.get_current_stream()

    def blas(self, name: str, *args: object) -> Call:
        library, handle = self._blas
        return library[f"cublas{self._letter}{name}"], handle, *args

    def begin_solver(self) -> Call:
        library, handle = self._solver
        return library.cusolverDnSetStream, handle, _cupy().cuda.get_current_stream()

    def solver(self, name: str, *args: object) -> Call:
        library, handle = self._solver
        return library[f"cusolverDn{self._letter}{name}"], handle, *args

    def work_length(self, name: str, *args: object) -> int:
        """Return the elements that a routine of cuSOLVER's needs as its workspace."""
        cuda = _cupy().cuda
        ask = getattr(cuda.cusolver, f"{self._letter.lower()}{name}_bufferSize")
        # CuPy sets the stream of the handle that it is given, and a task may be using ours.
        return int(ask(cuda.device.get_cusolver_handle(), *args))

    def kernel(self, name: str) -> Any:
        return _kernel(self._text, name)

    def scratch(self, *lengths: int) -> list[Any]:
        """Return arrays in memory that all variants share, and so must take turns at."""
        starts = np.cumsum([0, *(-(-length // 64) * 64 for length in lengths)]).tolist()
        whole = next((each for each in self._scratch.values() if len(each) >= starts[-1]), None)
        if whole is None:
            # Memory from CuPy's pool could still be in use on the stream that last had it.
            cupy = _cupy()
            memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(starts[-1] * self._dtype.itemsize), 0)
            whole = self._scratch[starts[-1]] = cupy.ndarray(starts[-1], self._dtype, memory)
            self._kept = whole if whole.nbytes <= _KEPT_BYTES else self._kept
        return [whole[start:] for start in starts[:-1]]


@functools.cache
def _kernel(text: str, name: str) -> Any:
    return _cupy().RawKernel(text, name)


@functools.cache
def _libraries(device: int, dtype: np.dtype[Any]) -> Libraries:
    return Libraries(dtype)


def libraries_for(tile: Any) -> Libraries:
    return _libraries(_cupy().cuda.runtime.getDevice(), tile.dtype)

"""What a program of the gallery consists of, and what its peers share."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike

from benchmarks import on_cuda
from workbench.modes import Array

_Function = TypeVar("_Function", bound=Callable[..., Any])
# A prime, so that no row of an input repeats its neighbours.
_PERIOD = 1_000_003


class Sizes(NamedTuple):
    """Each is the arguments of `Program.inputs`.

    On an H100, CuPy's array code takes about 20 ms for `small`, and up to 1 s for `large`. That
    would take CPUs many seconds, so they have a shorter run.
    """

    to_check: tuple[int, ...]
    small: tuple[int, ...]
    large: tuple[int, ...]
    large_on_cpus: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    """Each form takes what `inputs` returns, leaves it unchanged, and returns one array."""

    inputs: Callable[..., tuple[Any, ...]]
    sizes: Sizes
    ours: Callable[..., Any]
    # It first takes NumPy or CuPy.
    with_arrays: Callable[..., Any]
    # It first takes CuPy.
    with_kernels: Callable[..., Any]
    with_numba: Callable[..., Any]
    # For the sum of the errors, relative to that of the values.
    tolerance: float = 1e-10


def noise(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """Return numbers from 0 to 1. They repeat, since drawing gigabytes would take seconds."""
    drawn = np.random.default_rng(shape).random(min(math.prod(shape), _PERIOD))
    return np.resize(drawn.astype(dtype), shape)


def in_parallel(function: _Function) -> _Function:
    """Compile a peer with numba's fastest settings."""
    compiler = numba.njit(parallel=True, fastmath=True, error_model="numpy")
    return cast(_Function, compiler(function))


@functools.cache
def _module(source: str) -> Any:
    return on_cuda.cupy().RawModule(code=f'extern "C" {{{source}}}')


def launcher(source: str, name: str, threads: tuple[int, ...], block: tuple[int, ...]) -> Any:
    """Return a function that launches a `RawKernel` with a tuple of arguments."""
    grid = tuple(-(-count // size) for count, size in zip(threads, block, strict=True))
    return functools.partial(_module(source).get_function(name), grid, block)


def to_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()

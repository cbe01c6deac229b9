"""A problem for each ready algorithm, from host arrays to a host array, with a cheap oracle."""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

import workbench as wb
from benchmarks.method import OURS, check
from workbench.modes import Array

# Its folder is apart from the package's, so a type checker cannot follow this import.
kernels: Any = importlib.import_module("workbench.kernels")

_HEAT_STEPS = {1024: 1000, 8192: 200}


@dataclass(frozen=True)
class Problem:
    # It takes `on=`.
    solve: Callable[..., Any]
    expected: Any
    # Turns the result into what is compared with `expected`.
    digest: Callable[[Any], Any] = np.asarray
    tolerance: float = 1e-9
    # What a peer needs to solve it.
    inputs: tuple[Any, ...] = ()


def seconds(problem: Problem, on: str | None = None) -> float:
    start = time.perf_counter()
    result = problem.solve(on=on)
    elapsed = time.perf_counter() - start
    check(OURS, problem.digest(result), problem.expected, tolerance=problem.tolerance)
    return elapsed


def _random(*shape: int) -> Array:
    numbers = np.random.default_rng(shape).random(shape)
    numbers += 1
    return numbers


def _times(matrix: Array, vector: Array) -> Any:
    """Unlike `@`, this wakes no threads of BLAS, which would spin on into the next trial."""
    return np.einsum("ij,j", matrix, vector)


def _matmul(n: int) -> Problem:
    (a, b), probe = _random(2, n, n), _random(n)
    expected = _times(a, _times(b, probe))
    digest = partial(_times, vector=probe)
    return Problem(partial(kernels.matmul, a, b), expected, digest, inputs=(a, b))


def _system(name: str, n: int) -> Problem:
    a, x = _random(n, n), _random(n)
    a = a + a.T
    a[np.diag_indices(n)] += n
    if name == "lu":  # Or no rows would be swapped.
        a = np.random.default_rng(0).permutation(a)
    b = _times(a, x)
    return Problem(lambda on: getattr(kernels, name)(a, on=on).solve(b), x, inputs=(a, b))


def _reduce(n: int) -> Problem:
    a = _random(n)
    return Problem(partial(kernels.reduce, a), a.sum(), inputs=(a,))


def _dot(n: int) -> Problem:
    a, b = _random(2, n)
    return Problem(partial(kernels.dot, a, b), np.einsum("i,i", a, b), inputs=(a, b))


def wave(side: int, steps: int = 0) -> Array:
    """Return a sine wave on a grid, which each step that averages four neighbours only scales."""
    angle = 7 * np.pi / (side - 1)
    line = np.sin(angle * np.arange(side))
    return np.asarray(2 + np.outer(np.cos(angle) ** steps * line, line))


def _heat(side: int) -> Problem:
    inputs = _, steps = wave(side), _HEAT_STEPS.get(side, 100)
    return Problem(partial(kernels.heat, *inputs), wave(side, steps), inputs=inputs)


def _conjugate_gradient(side: int) -> Problem:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    a, b = scipy.sparse.kronsum(line, line, format="csr"), np.ones(side**2)
    return Problem(partial(kernels.conjugate_gradient, a, b), b, a.dot, 1e-4, (a, b))


def _nbody(n: int) -> Problem:
    """Equal bodies on a ring stay on one, so the oracle follows one body, as a complex number."""
    steps, dt, softening = 10, 0.01, 0.1
    ring = np.exp(2j * np.pi * np.arange(n) / n)
    bodies = np.zeros(n, [("position", "f8", 3), ("velocity", "f8", 3), ("mass", "f8")])
    bodies["position"][:, 0], bodies["position"][:, 1], bodies["mass"] = ring.real, ring.imag, 1 / n
    place, velocity = 1 + 0j, 0j
    for step in range(steps):
        apart = place * (ring - 1)
        pull = np.mean(apart / (abs(apart) ** 2 + softening**2) ** 1.5)
        velocity += pull * (dt if step else dt / 2)
        place += velocity * dt
    solve = partial(kernels.nbody, bodies, steps, dt=dt, softening=softening)

    def digest(after: Array) -> Any:
        return _times(after["position"], np.r_[1, 1j, 0])

    return Problem(solve, place * ring, digest, inputs=(bodies, steps, dt, softening))


def _gaussian(n: int) -> Problem:
    """Evenly spaced readings have a Toeplitz covariance, so the oracle needs no factorisation."""
    t, values = np.arange(n) / 50, _random(n)
    model = {"drift": 1.0, "cycle": 0.5, "period": 1.0, "memory": 30.0, "noise": 0.1}
    column = np.exp(-t / 30) * (1 + 0.5 * np.cos(2 * np.pi * t))
    weights = scipy.linalg.solve_toeplitz(column + 0.1 * (t == 0), values)

    def solve(on: str | None) -> Any:
        k, tile = wb.empty((n, n)), max(n // 8, 128)
        times, tiles = wb.register(t.copy()).tiles(tile), k.tiles(tile)
        for i, j in np.ndindex(tiles.shape):
            if i >= j:
                kernels.covariance.options(on=on)(times[i], times[j], tiles[i, j], **model)
        factor = kernels.cholesky(k, tile=tile, on=on)
        return kernels.krige(factor, values, column[None], variance=1.5)[0]

    return Problem(solve, [(column * weights).sum()], tolerance=1e-6)


@dataclass(frozen=True)
class Algorithm:
    problem: Callable[[int], Problem]
    with_gpu: tuple[int, int, int]
    without_gpu: tuple[int, int, int]


ALGORITHMS = {
    "matmul": Algorithm(_matmul, (512, 2048, 8192), (256, 512, 1024)),
    "cholesky": Algorithm(partial(_system, "cholesky"), (512, 2048, 8192), (512, 1024, 2048)),
    "lu": Algorithm(partial(_system, "lu"), (512, 2048, 8192), (256, 512, 1024)),
    "reduce": Algorithm(_reduce, (2**20, 2**24, 2**27), (2**18, 2**21, 2**24)),
    "dot": Algorithm(_dot, (2**20, 2**23, 2**26), (2**18, 2**21, 2**24)),
    "heat": Algorithm(_heat, (256, 1024, 8192), (128, 512, 1024)),
    "cg": Algorithm(_conjugate_gradient, (32, 300, 1000), (32, 100, 300)),
    "nbody": Algorithm(_nbody, (1024, 8192, 32_768), (256, 1024, 4096)),
    "krige": Algorithm(_gaussian, (512, 2048, 8192), (512, 1024, 2048)),
}

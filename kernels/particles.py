"""Bodies under each other's gravity. Devices take the structured array as an array per field."""

import math
from typing import Any

import numpy as np

import workbench as wb

from ._arguments import Data, as_array, as_result, check_count
from ._sources import add_c_variants
from ._tiling import default_rows

_FIELDS = {"position": (3,), "velocity": (3,), "mass": ()}


def nbody(
    bodies: Data,
    steps: int,
    *,
    dt: float,
    gravity: float = 1.0,
    softening: float = 0.0,
    tile: int | None = None,
    on: str | None = None,
) -> Any:
    """Return `bodies` after leapfrog steps of `dt`. A handle is overwritten, and returned at once.

    A body has the fields `position` and `velocity`, of three numbers each, and `mass`. Others are
    left alone. All pairs attract, as if their squared distance were larger by `softening**2`.
    `tile` is the number of bodies in a tile.
    """
    steps, given = check_count(steps, "steps", 0), bodies
    if not isinstance(given, wb.Handle):
        given = as_array(given, "bodies")
        given = given.astype(given.dtype.newbyteorder("="), order="C")
    real = _real_type(given.dtype, given.shape)
    if not np.isfinite([dt, gravity, softening]).all():
        raise ValueError("dt, gravity and softening must be finite.")
    everyone = given if isinstance(given, wb.Handle) else wb.register(given, name="bodies")
    n = everyone.size
    tile = default_rows(n, 20 * n * n, everyone.nbytes, on, iterates=True) if tile is None else tile
    fields = wb.empty((n, 3), real, name="field")
    tiles = list(zip(everyone.tiles(tile), fields.tiles((tile, 3)), strict=True))
    # The half kick that ends a step and the one that begins the next are made together.
    for step in range(steps + 1 if steps else 0):
        for some, field in tiles:
            attract.options(on=on, flops=20 * some.size * n)(some, everyone, field, softening)
        kick, drift = dt if 0 < step < steps else dt / 2, dt if step < steps else 0.0
        for some, field in tiles:
            advance.options(on=on)(some, field, gravity * kick, drift)
    return as_result(everyone, bodies)


def _real_type(dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.dtype[Any]:
    if len(shape) != 1:
        raise ValueError(f"bodies must be a structured array with one axis, not the shape {shape}.")
    found = {name: dtype[name] for name in dtype.names or ()}
    for real in (np.dtype(np.float64), np.dtype(np.float32)):
        if all(found.get(name) == np.dtype((real, each)) for name, each in _FIELDS.items()):
            return real
    raise TypeError(
        "bodies needs the fields [('position', real, 3), ('velocity', real, 3), ('mass', real)], "
        f"where real is float64 or float32 throughout, but its dtype is {dtype}."
    )


@wb.codelet
def attract(some: wb.R, everyone: wb.R, field: wb.W, softening: float) -> None:
    """Set `field` to the accelerations of `some` bodies, for a gravitational constant of 1."""
    for i in wb.parallel(some.size):
        here, ax, ay, az = some[i].position, 0.0, 0.0, 0.0
        for j in range(everyone.size):
            there = everyone[j].position
            x, y, z = there[0] - here[0], there[1] - here[1], there[2] - here[2]
            # The cube of an astronomical distance is beyond a float32.
            square = np.float64(softening * softening + x * x + y * y + z * z)
            if square != 0:  # A body does not attract itself.
                pull = everyone[j].mass / (square * math.sqrt(square))
                ax, ay, az = ax + pull * x, ay + pull * y, az + pull * z
        field[i, 0], field[i, 1], field[i, 2] = ax, ay, az


@wb.codelet
def advance(some: wb.RW, field: wb.R, kick: float, drift: float) -> None:
    """Add `kick * field` to the velocities, and then `drift` times those to the positions."""
    for i in wb.parallel(some.size):
        for axis in range(3):
            some[i].velocity[axis] += kick * field[i, axis]
            some[i].position[axis] += drift * some[i].velocity[axis]


# Devices are faster with `rsqrt`, and with several threads for each body.
add_c_variants(
    attract, "particles.cl", layouts="some=soa,everyone=soa", threads="some_size, 8", block=(32, 8)
)
add_c_variants(advance, "particles.cl", layouts="some=soa", threads="field_size", block=64)

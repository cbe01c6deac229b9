import numpy as np
import pytest

import workbench as wb
from workbench.kernels import nbody


def body(real):
    return np.dtype([("id", "i2"), ("mass", real), ("position", real, 3), ("velocity", real, 3)])


def with_numpy(bodies, steps, dt, gravity, softening):
    x, v, mass = (bodies[name].astype(float) for name in ("position", "velocity", "mass"))

    def acceleration():
        apart = x - x[:, None]
        pull = gravity * mass / ((apart**2).sum(axis=2) + softening**2) ** 1.5
        return np.einsum("ij,ijk->ik", pull, apart)

    for _ in range(steps):
        v += dt / 2 * acceleration()
        x += dt * v
        v += dt / 2 * acceleration()
    return x, v


@pytest.mark.parametrize("tile", [32, None])
def test_the_bodies_move_as_with_numpy(device, dtype, rng, assert_close, assert_ran_only_on, tile):
    bodies = np.zeros(75, body(dtype))
    bodies["id"], bodies["mass"] = range(75), rng.random(75)
    bodies["position"], bodies["velocity"] = rng.normal(size=(2, 75, 3))
    moved = nbody(bodies, 3, dt=0.02, gravity=0.7, softening=0.3, tile=tile, on=device)
    x, v = with_numpy(bodies, 3, 0.02, 0.7, 0.3)
    assert_close(moved["position"], x)
    assert_close(moved["velocity"], v)
    np.testing.assert_array_equal(moved[["id", "mass"]], bodies[["id", "mass"]])
    assert_ran_only_on()


def test_the_earth_goes_half_way_round_in_half_a_year(device, dtype):
    radius, sun, gravity = 1.496e11, 1.989e30, 6.674e-11
    speed = (gravity * sun / radius) ** 0.5
    rows = [(0, sun, (0, 0, 0), (0, 0, 0)), (1, 6e24, (radius, 0, 0), (0, speed, 0))]
    handle = wb.register(np.array(rows, body(dtype)))
    assert nbody(handle, 50, dt=np.pi * radius / speed / 50, gravity=gravity, on=device) is handle
    np.testing.assert_allclose(handle.read()["position"][1] / radius, [-1, 0, 0], atol=0.01)


def test_no_bodies_are_no_error(cpu):
    assert nbody(np.zeros(0, body("f8")), 2, dt=1).shape == (0,)


def test_wrong_arguments_are_refused(cpu):
    with pytest.raises(TypeError, match=r"needs the fields \[\('position'"):
        nbody(np.zeros(3, [("position", "f8", 2), ("velocity", "f8", 2), ("mass", "f8")]), 1, dt=1)
    with pytest.raises(ValueError, match="structured array with one axis"):
        nbody(np.zeros((3, 7)), 1, dt=1)
    with pytest.raises(ValueError, match="finite"):
        nbody(np.zeros(3, body("f8")), 1, dt=np.nan)

"""The project's own CUDA kernels at work. Each function gives its results on the device `on`."""

import json
import re
from pathlib import Path

import numpy as np
import scipy.sparse

import workbench as wb
from workbench import kernels
from workbench.kernels._sources import source

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def random(*shape):
    return np.random.default_rng(0).random(shape)


def heat(on):
    return kernels.heat(random(33, 21), 3, tile=16, on=on)


def nbody(on):
    bodies = np.zeros(75, [("mass", "f8"), ("position", "f8", 3), ("velocity", "f8", 3)])
    bodies["mass"], bodies["position"] = random(75), random(75, 3)
    return kernels.nbody(bodies, 2, dt=0.01, softening=0.1, on=on)["position"]


def reductions(on):
    a = random(300, 7)
    found = [kernels.reduce(a, how, tile=128, on=on) for how in ("sum", "min", "max")]
    return np.array([*found, kernels.dot(a, a, on=on)])


def conjugate_gradient(on):
    a = scipy.sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], shape=(200, 200), format="csr")
    return kernels.conjugate_gradient(a, random(200), tolerance=1e-12, on=on)


def covariance(on):
    k = np.zeros((40, 40))
    kernels.covariance.options(on=on)(random(40), random(40), k, *COVARIANCE)
    return k


def in_a_tutorial(name, *args, on):
    """Run the first CUDA cell of a notebook, and return its arguments as it leaves them."""
    cells = json.loads(next(NOTEBOOKS.glob(f"{name}*.ipynb")).read_text())["cells"]
    texts = ("".join(cell["source"]) for cell in cells)
    text = next(
        found[1] for each in texts if (found := re.match("%%codelet cuda(\n.*)", each, re.S))
    )
    wb.codelet(text, target="cuda").options(on=on)(*args)
    return args


def panel_kernel(name, on, **launch):
    """One of those that the `cupy` variants launch between their calls of libraries."""
    text = source("panels.cu")
    made = wb.codelet(text, target="cuda", name=name, build_options="-Dreal=double", **launch)
    return made.options(on=on)


def panels(on):
    a, b = np.tril(random(70, 70)) + 70 * np.eye(70), random(50, 70)
    turned, solved = a.copy(), b.copy()
    panel_kernel("transpose", on, threads=(96, 24), block=(32, 8))(turned, 70)
    panel_kernel("substitute", on, threads=(64, 8), block=(32, 8))(a, solved, 50, 70, 70)
    return np.concatenate([turned - a.T, solved @ a.T - b]) + 1


def tutorials(on):
    s, k = random(9), np.zeros((9, 9))
    in_a_tutorial("01", s, s, k, 1.0, 2.0, 3.0, 0.5, on=on)
    lag = abs(s - s[:, None])
    expected = np.exp(-lag / 3) * (1 + 2 * np.cos(2 * np.pi * lag)) + 0.5 * np.eye(9)
    w, power, _ = in_a_tutorial("09", (1 + s) * 1e-6, np.zeros(9), 5772.0, on=on)
    law = 3.7417718521927573e-16 / w**4 / np.expm1(1.4387768775039337e-2 / (w * 5772))
    return np.append(k / expected, power / law)


COVARIANCE = (1.0, 2.0, 3.0, 4.0, 0.5)
# The CPUs can run these too. The others give ones.
READY = [heat, nbody, reductions, conjugate_gradient, covariance]
ONLY_CUDA = [panels, tutorials]

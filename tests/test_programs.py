"""Three programs whose graphs look nothing like Cholesky's, on the public API alone."""

import numpy as np
import pytest

import workbench as wb

CUDA_INDEX = "blockIdx.x * (long)blockDim.x + threadIdx.x"


@pytest.fixture(params=["forced", "free"])
def on(request, device):
    """What to give `on=`. Either way, the device must end up with some of the tasks."""
    yield device if request.param == "forced" else None
    wb.wait()
    workers = wb.runtime().statistics().workers
    assert any(worker.tasks for name, worker in workers.items() if name.startswith(device))


def add_c_variants(codelet, parameters, body, threads):
    """Add a CUDA and an OpenCL variant that run `body` for each `i` below `threads`."""
    in_global = ", ".join(f"__global {p}" if "*" in p else p for p in parameters.split(", "))
    for target, header, index in [
        ("cuda", f"__global__ void {codelet.name}({parameters})", CUDA_INDEX),
        ("opencl", f"__kernel void {codelet.name}({in_global})", "get_global_id(0)"),
    ]:
        source = f"{header} {{\nlong i = {index};\nif (i >= {threads}) return;\n{body}\n}}"
        codelet.add_variant(target, source, threads=threads, check=False)


# Jacobi: each tile reads a region that overlaps its neighbours by one cell.


@wb.codelet
def relax(old: wb.R, out: wb.W):
    for i, j in np.ndindex(out.shape):
        out[i, j] = (old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2]) / 4


add_c_variants(
    relax,
    "const double* old, double* out, long old_shape1, long out_size",
    """
    long width = old_shape1, at = (i / (width - 2) + 1) * width + i % (width - 2) + 1;
    out[i] = (old[at - width] + old[at + width] + old[at - 1] + old[at + 1]) / 4;
    """,
    threads="out_size",
)


def test_jacobi_with_halos(on):
    grid = np.random.default_rng(1).random((50, 41))
    old, new = wb.register(grid.copy()), wb.register(grid.copy())
    for _ in range(12):
        for tile in new[1:-1, 1:-1].tiles((20, 16)):
            (top, left), (height, width) = tile.offset, tile.shape
            with_halo = old[top - 1 : top + height + 1, left - 1 : left + width + 1]
            relax.options(on=on)(with_halo, tile)
        old, new = new, old
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    np.testing.assert_array_equal(old.read(), grid)


# Conjugate gradient: the step lengths stay in 0-d handles, which later tasks take as scalars.


@wb.codelet
def multiply(a: wb.R, x: wb.R, y: wb.W):
    np.dot(a, x, y)


@wb.codelet
def dot(x: wb.R, y: wb.R, total: wb.W):
    total[()] = x @ y


@wb.codelet
def step(sign: float, above: float, below: float, x: wb.R, y: wb.RW):
    y += sign * above / below * x


@wb.codelet
def turn(above: float, below: float, r: wb.R, p: wb.RW):
    for i in range(p.size):
        p[i] = r[i] + above / below * p[i]


add_c_variants(
    multiply,
    "const double* a, const double* x, double* y, long x_size, long y_size",
    "y[i] = 0; for (long j = 0; j < x_size; j++) y[i] += a[i * x_size + j] * x[j];",
    threads="y_size",
)
add_c_variants(
    dot,
    "const double* x, const double* y, double* total, long x_size",
    "*total = 0; for (long j = 0; j < x_size; j++) *total += x[j] * y[j];",
    threads=1,
)
add_c_variants(
    step,
    "double sign, double above, double below, const double* x, double* y, long y_size",
    "y[i] += sign * above / below * x[i];",
    threads="y_size",
)
add_c_variants(
    turn,
    "double above, double below, const double* r, double* p, long p_size",
    "p[i] = r[i] + above / below * p[i];",
    threads="p_size",
)


def test_conjugate_gradient_with_no_wait_on_the_host(on):
    n, tile = 100, 36
    rng = np.random.default_rng(2)
    root, b = rng.standard_normal((n, n)), rng.standard_normal(n)
    matrix = root @ root.T / n + np.eye(n)
    rows = wb.register(matrix.copy()).tiles((tile, n))
    x, r, p = wb.register(np.zeros(n)), wb.register(b.copy()), wb.register(b.copy())
    q = wb.empty(n)
    norm, new_norm, curvature = wb.empty(()), wb.empty(()), wb.empty(())
    # Every step depends on `r`. While it is held, a wait for one would raise.
    with r.acquire(wb.RW):
        dot.options(on=on)(r, r, norm)
        for _ in range(30):
            for a, part in zip(rows, q.tiles(tile), strict=True):
                multiply.options(on=on)(a, p, part)
            dot.options(on=on)(p, q, curvature)
            for xs, rs, ps, qs in zip(*(v.tiles(tile) for v in (x, r, p, q)), strict=True):
                step.options(on=on)(1, norm, curvature, ps, xs)
                step.options(on=on)(-1, norm, curvature, qs, rs)
            dot.options(on=on)(r, r, new_norm)
            for rs, ps in zip(r.tiles(tile), p.tiles(tile), strict=True):
                turn.options(on=on)(new_norm, norm, rs, ps)
            norm, new_norm = new_norm, norm
    np.testing.assert_allclose(x.read(), np.linalg.solve(matrix, b), atol=1e-10)


# Monte Carlo: independent tasks. Each thread has its own stream of Knuth's MMIX generator, and the
# test for a hit is in integers, so that every device counts the very same points.

MULTIPLIER, INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
SPACING = np.uint64(0x9E3779B97F4A7C15)


@wb.codelet
def throw_darts(seed: np.uint64, darts: int, hits: wb.W):
    for i in range(hits.size):
        state, count = seed + np.uint64(i) * SPACING, 0
        for _ in range(darts):
            state = state * MULTIPLIER + INCREMENT
            x, y = np.int64(state >> np.uint64(44)), np.int64(state >> np.uint64(24)) % 2**20
            count += x * x + y * y < 2**40
        hits[i] = count


add_c_variants(
    throw_darts,
    "unsigned long seed, long darts, long* hits, long hits_size",
    f"""
    unsigned long state = seed + i * {SPACING}UL;
    hits[i] = 0;
    for (long dart = 0; dart < darts; dart++) {{
        state = state * {MULTIPLIER}UL + {INCREMENT}UL;
        long x = state >> 44, y = (state >> 24) % (1L << 20);
        hits[i] += x * x + y * y < (1L << 40);
    }}
    """,
    threads="hits_size",
)


def test_a_seeded_monte_carlo(on):
    tasks, streams, darts = 24, 300, 200
    seeds = np.random.SeedSequence(3).generate_state(tasks, np.uint64)
    hits = wb.empty((tasks, streams), np.int64)
    for index, seed in enumerate(seeds):
        throw_darts.options(on=on)(seed, darts, hits[index])

    states = seeds[:, None] + np.arange(streams, dtype=np.uint64) * SPACING
    expected = np.zeros(hits.shape, np.int64)
    for _ in range(darts):
        states = states * MULTIPLIER + INCREMENT
        expected += (states >> 44) ** 2 + ((states >> 24) % 2**20) ** 2 < 2**40
    np.testing.assert_array_equal(hits.read(), expected)
    assert 4 * expected.mean() / darts == pytest.approx(np.pi, abs=0.005)

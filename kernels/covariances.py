"""The covariance of a time series that drifts and has a cycle."""

import math

import workbench as wb

from ._sources import source_for


@wb.codelet
def covariance(
    s: wb.R,
    t: wb.R,
    k: wb.W,
    drift: float,
    cycle: float,
    period: float,
    memory: float,
    noise: float,
    k_offset0: int,
    k_offset1: int,
) -> None:
    """Set `k[i, j]` to the covariance of readings at the times `s[i]` and `t[j]`.

    That is `exp(-lag / memory) * (drift + cycle * cos(2 pi lag / period))`, plus `noise` where a
    reading meets itself: at no lag, on the diagonal of the matrix that `k` is a tile of. The
    offsets are filled in.
    """
    if k.shape != (s.size, t.size):
        raise ValueError("k needs a row for each time in s, and a column for each in t.")
    for i, j in wb.parallel(s.size, t.size):
        lag = abs(s[i] - t[j])
        value = math.exp(-lag / memory) * (drift + cycle * math.cos(2 * math.pi * lag / period))
        k[i, j] = value + noise if lag == 0 and k_offset0 + i == k_offset1 + j else value


# With `cospi`, which Python lacks, a device can be several times faster than with a translation.
for _target in ("cuda", "opencl"):
    # Even an empty tile gets a thread, which checks the shapes.
    covariance.add_variant(
        _target, source_for(_target, "covariance.cl"), threads="max(k_size, 1)", check=False
    )

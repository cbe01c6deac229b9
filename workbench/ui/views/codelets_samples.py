"""Many measurements of one thing, reduced to what a plot against size shows."""

from collections.abc import Callable

import numpy as np

from workbench.ui.views.bars import Floats

MOST_POINTS = 32
_CURVE_POINTS = 24
_POINTS_PER_DOUBLING = 16
# A curve goes this many times beyond the sizes measured.
_CURVE_REACH = 2


def quantile(ordered: Floats, share: float) -> float:
    """This is `np.quantile` for values that are in order."""
    place = share * (len(ordered) - 1)
    below, above = ordered[int(place)], ordered[int(np.ceil(place))]
    return float(below + (above - below) * (place % 1))


def by_size(sizes: Floats, ordered: Floats) -> list[dict[str, float]]:
    """Return a point for each group of like sizes, with its values' median and middle 80%."""
    usable = (sizes > 0) & (ordered > 0)
    if not usable.all():
        sizes, ordered = sizes[usable], ordered[usable]
    if not len(sizes):
        return []
    doublings = np.log2(sizes / sizes.min())
    steps = min(_POINTS_PER_DOUBLING, (MOST_POINTS - 1) / max(doublings.max(), 1.0))
    groups = np.rint(doublings * steps).astype(np.uint8)
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    points = []
    for members in np.split(order, counts[counts > 0].cumsum()[:-1]):
        values = ordered[members]
        low, median, high = (quantile(values, share) for share in (0.1, 0.5, 0.9))
        size = float(sizes[members].mean())
        points.append(
            {"size": size, "count": len(values), "low": low, "median": median, "high": high}
        )
    return points


def curve(points: list[dict[str, float]], model: Callable[[int], float]) -> list[list[float]]:
    """Return sizes around those of `points`, each with the model's value."""
    if not points:
        return []
    measured = [point["size"] for point in points]
    around = np.geomspace(measured[0] / _CURVE_REACH, measured[-1] * _CURVE_REACH, _CURVE_POINTS)
    sizes = sorted({max(round(size), 1) for size in [*measured, *around.tolist()]})
    return [[size, value] for size in sizes if 0 < (value := model(size)) < np.inf]

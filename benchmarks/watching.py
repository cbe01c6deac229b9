"""What `wb.watch` on a large field costs its simulation, and how often the picture moves."""

import functools
import statistics
import time
from collections.abc import Iterator

import workbench as wb
from benchmarks.halos import _periodic_wave
from benchmarks.live_view import front_end
from benchmarks.method import OURS, Settings, alternate, check
from benchmarks.on_workbench import devices
from benchmarks.report import Row, at_least

_SIDE, _TILE, _TRIAL_SECONDS = 4096, 512, 3.0
_PEER = "not watched"


@wb.codelet
def relax(u: wb.R, v: wb.W) -> None:
    for i, j in wb.parallel(v.shape):
        v[i, j] = (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]) * 0.25


def _trial(kind: str, tile: int, steps: int, sent: list[float], rates: list[float] | None) -> float:
    """Return the steps a second. With `rates`, watch them, and add the frames a second."""
    u, v = wb.register(_periodic_wave(_SIDE)), wb.zeros((_SIDE, _SIDE))
    picture, step = None if rates is None else wb.watch(u), relax.options(on=kind)
    for count in (2, steps):  # The first two bring the data to its place.
        start = time.perf_counter()
        for _ in range(count):
            for tiles in zip(u.tiles(tile, halo=1, boundary="wrap"), v.tiles(tile), strict=True):
                step(*tiles)
            u, v = v, u
        wb.wait()
    end = time.perf_counter()
    expected = _periodic_wave(_SIDE, 2 + steps)
    if picture and rates is not None:
        rates.append(sum(start <= at <= end for at in sent) / (end - start))
        every = len(expected) // len(picture.values)
        check("the picture", picture.values, expected[::every, ::every], tolerance=1e-9)
        picture.close()
    check(OURS, u.read(), expected, tolerance=1e-9)
    return steps / (end - start)


def _rows(kind: str, tile: int, sent: list[float], settings: Settings) -> Iterator[Row]:
    pace = max(_trial(kind, tile, 10, sent, None) for _ in range(2))
    trial = functools.partial(_trial, kind, tile, 2 * round(_TRIAL_SECONDS * pace / 2 + 1), sent)
    rates, what = list[float](), f"{kind}, {_SIDE}² in tiles of {tile}"
    trials = {OURS: functools.partial(trial, rates), _PEER: functools.partial(trial, None)}
    samples = alternate(trials, settings.rounds)
    ours, theirs = map(statistics.median, samples.values())
    row = functools.partial(Row, "watching", settings.workers)
    yield row(f"steps/s, {what}", ours, _PEER, theirs, samples=samples).with_target(at_least(0.95))
    frames = row(f"frames/s, {what}", statistics.median(rates[1:]), samples={OURS: rates[1:]})
    yield frames.with_target(at_least(4))


def run(settings: Settings) -> Iterator[Row]:
    with front_end() as sent:
        for kind in ("cpu", *devices()):
            with wb.Runtime(cpus=settings.workers, devices=[] if kind == "cpu" else [kind]):
                for tile in (_TILE, _SIDE):
                    yield from _rows(kind, tile, sent, settings)

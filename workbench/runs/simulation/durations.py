"""How long each task takes on each node, and the models that tell the scheduler so."""

from collections.abc import Iterable

from workbench.models.descriptions import Duration
from workbench.models.knowledge import MIN_SECONDS
from workbench.models.models import Candidates, Models, Work
from workbench.models.regression import Point, Regression
from workbench.runs.simulation.measured import work_for
from workbench.runs.simulation.platform import Platform
from workbench.traces.trace import Trace


class _Table:
    def __init__(self, durations: Iterable[Duration], *, by_size: bool) -> None:
        self._by_size = by_size
        self._known: dict[tuple[str, str], dict[str, Duration]] = {}
        self._curves: dict[tuple[str, str], Regression] = {}
        for duration in durations:
            model = Work(duration.model, duration.footprint, duration.size).model
            self._known.setdefault((duration.make, model), {})[duration.footprint] = duration

    def seconds(self, make: str, work: Work) -> float | None:
        key = (make, work.model)
        known = self._known.get(key, {})
        if work.footprint in known:
            return known[work.footprint].seconds
        if not known or not self._by_size:
            return None
        if key not in self._curves:
            times = {max(d.size, 1): max(d.seconds, MIN_SECONDS) for d in known.values()}
            self._curves[key] = Regression([Point(*point, 1) for point in sorted(times.items())])
        return self._curves[key].predict(max(work.size, 1))


class Durations(Models):
    """Models that know all that they ever will, so nothing is tried or learned.

    They have the mean of a task's likes in the run, or else what the machine's models say.
    """

    def __init__(self, trace: Trace, in_run: Iterable[Duration], platform: Platform) -> None:
        super().__init__()
        # StarPU's models hold only for the footprints that they have seen.
        table = _Table([*platform.calibration.durations, *in_run], by_size=not trace.from_starpu)
        self._expected: dict[tuple[str, Work], float] = {}
        # For each recipe, the nodes on which its duration is known.
        self.works: list[dict[int, Work]] = [{} for _ in trace.recipes]
        for index, node in enumerate(platform.infos):
            kind, make = node.kind, platform.nodes[index].make
            for recipe, works in zip(trace.recipes, self.works, strict=True):
                if platform.crews[index] and (info := work_for(recipe, kind)):
                    work = Work(info.model, info.footprint, recipe.size)
                    if (seconds := table.seconds(node.make, work)) is not None:
                        works[index], self._expected[make, work] = work, seconds / node.speed

    def duration(self, device: str, work: Work) -> float | None:
        return self._expected.get((device, work))

    def trials(self, candidates: Candidates) -> list[int]:
        return []

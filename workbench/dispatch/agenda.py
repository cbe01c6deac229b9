"""The pending jobs, as the core's view of the future."""

from itertools import islice

from workbench.core.foresight import Upcoming
from workbench.dispatch.jobs import Job


class JobAgenda:
    def __init__(self, jobs: dict[int, Job]) -> None:
        self._jobs = jobs

    def __contains__(self, task_id: int) -> bool:
        return task_id in self._jobs

    def newest(self) -> int:
        try:
            return next(reversed(self._jobs), 0)
        except RuntimeError:  # Another thread has just submitted one.
            return -1

    def first(self, count: int) -> list[Upcoming]:
        return [
            Upcoming(
                job.token,
                [(region.area, mode) for region, mode in zip(job.regions, job.modes, strict=True)],
                job.choices,
                job.purpose,
            )
            for job in islice(self._jobs.copy().values(), count)
        ]

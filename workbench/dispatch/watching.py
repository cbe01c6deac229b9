"""A runtime as the dashboard sees it."""

from collections.abc import Hashable, Mapping, Sequence

from workbench.boxes import Box
from workbench.dispatch.executor import Executor
from workbench.dispatch.tiles import tiles_now
from workbench.runs.trace import Trace


class Watched:
    """Every method is called from another thread than the user's."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def version(self) -> Hashable:
        return self._executor.log.version()

    def recent(self) -> Trace:
        return self._executor.log.recent()

    def detailed(self) -> Trace:
        return self._executor.log.recent(whole=True)

    def tiles(self) -> Mapping[int, Sequence[tuple[Box, Sequence[int]]]]:
        return tiles_now(self._executor)

"""Where each piece of each array is valid now, for a live view."""

from collections.abc import Mapping, Sequence

from workbench.boxes import Box
from workbench.dispatch.executor import Executor


def tiles_now(executor: Executor) -> Mapping[int, Sequence[tuple[Box, Sequence[int]]]]:
    return {}

"""What the log shows of a launch."""

import numpy as np

import workbench as wb
from workbench.codelets.graphs.bundles import NAME


def tasks_of(launch):
    """Wait for a launch, and return the name and the worker of each task that it was."""
    log, found = launch._executor.log, []
    for task in launch._unfinished():
        launch._executor.waiting.for_row(task._page.row_address(task._index))
    for page, first, count in launch._spans:
        rows = page.rows[first : first + count]
        for label, worker in rows[["label", "worker"]].tolist():
            found.append((log.labels[label].name, log.workers[worker].name))
    return found


def names_of(launch):
    return [name for name, _ in tasks_of(launch)]


def is_one_bundle(launch):
    return names_of(launch) == [NAME]


def zeros(count, size=4):
    return [wb.register(np.zeros(size)) for _ in range(count)]

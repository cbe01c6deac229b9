"""Traces whose figures can be worked out on paper."""

import numpy as np

from workbench.models.descriptions import NodeInfo, WorkerInfo
from workbench.runs.run import Run
from workbench.traces import trace as tables
from workbench.traces.trace import Outcome, Trace

NAN = float("nan")


def task(start, end, worker=0, *, codelet=0, called=0.0, flops=0.0, outcome=Outcome.DONE):
    return (0, codelet, worker, outcome, 0, called, start, end, flops, -1)


def sync(called=0.0):
    return task(NAN, NAN, -1, codelet=-1, called=called)


def paper_run(tasks, edges=(), *, cpus=2, device=None, codelets=("a", "b"), **rest):
    """Tasks are numbered from 0. The worker after the CPUs is that of `device`."""
    rows = np.array(tasks, tables.TASK)
    rows["id"] = np.arange(len(rows))
    workers = [WorkerInfo(f"cpu:{index}", 0) for index in range(cpus)]
    given = {
        name: np.array(value, tables.TABLES[name]) if name in tables.TABLES else value
        for name, value in {"arrays": {}, "regions": {}, "edges": list(edges), **rest}.items()
    }
    return Run(
        Trace(
            duration=float(np.nanmax([0, *rows["end"]])),
            nodes=(NodeInfo("host", "cores", 0), *([device] if device else [])),
            workers=(*workers, *([WorkerInfo(device.name, 1)] if device else [])),
            codelets=codelets,
            tasks=rows,
            **given,
        )
    )


GPU = NodeInfo("cuda:0", "card", 0, limit=1000)

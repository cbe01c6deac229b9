"""Runs to export, small enough to check on paper."""

from dataclasses import replace

import numpy as np

import workbench as wb
from workbench.models.descriptions import RegionInfo
from workbench.traces import trace as tables
from workbench.traces.trace import Outcome

from ..widgets.traces import NAN, make_trace, task

AWKWARD_NAMES = [
    "<script>window.ran = 1</script>",
    "</script><img src=x onerror='window.ran = 1'>",
    "<!-- <script>",
    "<<b>bold</b>>",
    "say \"hi\", 'there'",
    r"\N \G \l ends with" + "\\",
    "&lt; &amp; $script ${title} {0}",
    "two\nlines\r\n",
    "a\u2028b",
    "\x1b[31mred\x07\x9b",
    "=1+1",
    "+1",
    "-1",
    "@SUM(A1)",
    "\t=1",
    "\r=1",
    " =1",
    "énergie 矩阵 🙂",
    "lone \ud800",
]


def spelled(name):
    """UTF-8 has no lone surrogates, so the exports spell them out."""
    return name.replace("\ud800", r"\ud800")


def small_run(**changes):
    """100 and 101 come before a read, 102, and that before 103. 104 fails, and cancels 105."""
    trace = make_trace(
        8.0,
        [
            task(0, 1),
            task(1, 3, codelet=1),
            task(NAN, NAN, worker=-1, codelet=-1),
            task(4, 7, worker=1, codelet=2),
            task(5, 6, worker=1, outcome=Outcome.FAILED, submitted=2),
            task(NAN, NAN, worker=-1, outcome=Outcome.CANCELLED, submitted=2.5),
        ],
        transfers=[(0, 0, 1, 256, 3, 4), (1, 0, 1, 4, 3.5, 3.75), (0, 1, 0, 128, 7, 8)],
        allocations=[(0, 0, 0, 256), (3, 1, 0, 256), (3, 1, 1, 4), (8, 1, 0, -256)],
    )
    trace.tasks["flops"] = [0, 2e9, 0, 0, 0, 0]
    trace.tasks["priority"][1] = -3
    given = {
        "edges": np.array(
            [(100, 102), (101, 102), (102, 103), (100, 104), (104, 105)], tables.EDGE
        ),
        "regions": {7: RegionInfo(0, ((0, 4), (0, 8))), 8: RegionInfo(0, ((0, 2), (4, 8)))},
        "accesses": np.array([(100, 7, 2), (101, 7, 1), (101, 8, 3)], tables.ACCESS),
        "iterations": np.array([(101, 5)], tables.ITERATION),
        "tags": {100: "first", 101: -7},
    }
    return wb.Run(replace(trace, **given | changes))


def awkward_run():
    """The task 100 + i runs from i to i + 1. Its codelet, data and tag all have the name i."""
    count = len(AWKWARD_NAMES)
    trace = make_trace(
        float(count),
        [task(i, i + 1, codelet=i) for i in range(count)],
        transfers=[(i, 0, 1, 4, i, i + 1) for i in range(count)],
        allocations=[(i, 1, i, 4) for i in range(count)],
        codelets=tuple(AWKWARD_NAMES),
    )
    return wb.Run(
        replace(
            trace,
            arrays={i: replace(trace.arrays[1], name=n) for i, n in enumerate(AWKWARD_NAMES)},
            regions={i: RegionInfo(i, ()) for i in range(count)},
            accesses=np.array([(100 + i, i, 1) for i in range(count)], tables.ACCESS),
            tags=dict(enumerate(AWKWARD_NAMES, 100)),
            scheduler=AWKWARD_NAMES[1],
        )
    )


def empty_run():
    return wb.Run(make_trace(0.0))


def saved(run, path):
    run.save(path)
    return path

"""Small .rec files, and a plain reading of them to compare with."""

import dataclasses

import numpy as np

import workbench as wb
from workbench.traces.trace import TABLES
from workbench.traces.trace_checks import check_trace

CASES = ["cholesky-implicit", "dot-product-opencl", "lu", "many-buffers"]
FIGURES = ["tasks", "edges", "workers", "makespan_ms", "critical_path_ms", "tasks_by_name"]


def record(**fields):
    lines = [f"{name}: {value}\n" for name, value in fields.items() if value is not None]
    return "".join(lines) + "\n"


def task(job, **fields):
    """A task that runs for the millisecond after `job`."""
    usual = {"Name": "work", "JobId": job, "SubmitOrder": job, "WorkerId": 0}
    return record(**usual | {"StartTime": job, "EndTime": job + 1} | fields)


def load(folder, *parts):
    path = folder / "tasks.rec"
    path.write_bytes(b"".join(p if isinstance(p, bytes) else p.encode() for p in parts))
    run = wb.load(path)
    check_trace(run._trace)
    return run


def parse(path):
    texts = path.read_text().strip().split("\n\n")
    return [dict(line.split(": ", 1) for line in text.split("\n")) for text in texts]


def figures(run):
    found = run.summary().to_dict()
    return {key: round(found[key], 6) if key.endswith("_ms") else found[key] for key in FIGURES}


def buffers(trace, job):
    """Return the name, size and mode of each of a row's accesses."""
    accesses = trace.accesses[trace.accesses["task"] == job]
    arrays = [trace.arrays[trace.regions[region].array] for region in accesses["region"]]
    return [(a.name, a.shape[0], mode) for a, mode in zip(arrays, accesses["mode"], strict=True)]


def assert_same(found, expected):
    """Times may differ by the rounding of a change of units."""
    for field in dataclasses.fields(expected):
        one, other = getattr(found, field.name), getattr(expected, field.name)
        if field.name == "duration":
            np.testing.assert_allclose(one, other, rtol=1e-12, atol=1e-12)
        elif field.name not in TABLES:
            assert one == other, field.name
        for column in other.dtype.names if field.name in TABLES else ():
            if other[column].dtype.kind == "f":
                np.testing.assert_allclose(one[column], other[column], rtol=1e-12, atol=1e-12)
            else:
                assert one[column].tolist() == other[column].tolist(), (field.name, column)

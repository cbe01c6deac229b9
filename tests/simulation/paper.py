"""Small graphs and machines, whose makespans can be worked out on paper. Times are milliseconds."""

import json

import workbench as wb
from tests.formats.recfiles import record

MB = 10**6


def task(job, ms=1, after=(), *, name="work", uses=None, worker=0, start=0, **fields):
    """`uses` maps a handle's number to its mode. Each handle has a megabyte."""
    uses = uses or {}
    return record(
        Name=name,
        Model=name,
        Footprint="1",
        JobId=job,
        SubmitOrder=job,
        WorkerId=worker,
        StartTime=start,
        EndTime=start + ms,
        DependsOn=" ".join(map(str, after)) or None,
        Handles=" ".join(map(str, uses)) or None,
        Modes=" ".join(uses.values()) or None,
        Sizes=" ".join([str(MB)] * len(uses)) or None,
        **fields,
    )


def trace(folder, *records):
    (folder / "tasks.rec").write_text("".join(records))
    return wb.load(folder / "tasks.rec")


def machine(folder, *, gpus=1, cpus=1, bus=None, peers=False, latency=0.0, **durations):
    """A megabyte takes a millisecond on each link. A duration is given as `cuda_work=2`."""
    names = [f"cuda:{index}" for index in range(gpus)]
    pairs = [pair for name in names for pair in (("host", name), (name, "host"))]
    pairs += [(a, b) for a in names for b in names if a != b and peers]
    shared = ["Host"] if bus else []
    description = {
        "format": "wbmachine",
        "version": 1,
        "nodes": [{"name": n, "hardware": "X", "capacity": 10**9} for n in ["host", *names]],
        "workers": [{"name": name, "node": name} for name in names]
        + [{"name": f"cpu:{index}", "node": "host"} for index in range(cpus)],
        "links": [
            {"source": a, "target": b, "latency": latency / 1e3, "bandwidth": 1e9, "buses": shared}
            for a, b in pairs
        ],
        "buses": [{"name": name, "bandwidth": bus} for name in shared],
        "durations": [
            {"make": f"{kind} X", "model": model, "footprint": "00000001", "size": 0}
            | {"seconds": ms / 1e3}
            for (kind, model), ms in ((key.split("_"), ms) for key, ms in durations.items())
        ],
    }
    (folder / "machine.json").write_text(json.dumps(description))
    return wb.Machine.load(folder / "machine.json")


def spans(run):
    """Return the worker, start and end of each task by its id."""
    return {
        int(row["id"]): (row["worker"], round(row["start"] * 1e3, 6), round(row["end"] * 1e3, 6))
        for row in run.tasks
    }


def ms(run):
    return round(run.makespan * 1e3, 6)

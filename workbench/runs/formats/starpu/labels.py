"""What a trace's codelets, workers, regions and tags are called in a `tasks.rec`."""

import json
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.models.descriptions import worker_numbers
from workbench.runs.formats.starpu.handles import NO_SHAPE
from workbench.runs.formats.starpu.recutils import Codes, quoted
from workbench.traces.graph import Rows
from workbench.traces.trace import Mask, Trace, distinct

# `starpu_tasks_rec_complete` takes lines of up to 1,022 bytes.
_MOST_ESTIMATES = 64


def work_lines(trace: Trace, ran: Mask) -> tuple[Rows, list[str], list[str]]:
    """Return the kind of each row, and for each kind its lines of names and of footprint."""
    kinds, examples = distinct(trace.tasks["codelet"], trace.tasks["recipe"], ran)
    names, footprints = [], []
    for row, estimates in zip(examples, _estimates(trace, kinds, ran), strict=False):
        labels, footprint = _labels(trace, trace.tasks[row], ran=ran[row])
        names.append("".join(f"{field}: {quoted(text)}\n" for field, text in labels.items()))
        if changed := [field for field, text in labels.items() if quoted(text) != text]:
            names[-1] += f"Quoted: {' '.join(changed)}\n"
        footprints.append(f"Footprint: {footprint}\n")
        # Such a model may have no file, at which `starpu_tasks_rec_complete` would stop.
        if ran[row] and labels["Model"] == labels["Name"]:
            footprints[-1] += f"EstimatedTime: {estimates}\n"
    return kinds, names, footprints


def _labels(trace: Trace, task: Any, *, ran: bool) -> tuple[dict[str, str], str]:
    """Return a row's Name and Model, and its Footprint."""
    if task["codelet"] < 0:
        return {}, "0"
    name = trace.codelets[task["codelet"]]
    if not ran:
        return {"Name": name}, "0"
    works = list(trace.recipes[task["recipe"]].works) if task["recipe"] >= 0 else []
    if len(works) == 1 and not works[0].kind and re.fullmatch("[0-9a-f]{1,16}", works[0].footprint):
        return {"Name": name, "Model": works[0].model}, works[0].footprint
    # One of StarPU's models serves every kind of worker, where each of our variants has its own.
    outline = json.dumps(sorted((work.kind, work.model, work.footprint) for work in works))
    return {"Name": name, "Model": name}, f"{zlib.crc32(outline.encode()):08x}"


def _estimates(trace: Trace, kinds: Rows, ran: Mask) -> Iterator[str]:
    """Yield for each kind the mean microseconds that it took on each worker's node."""
    nodes = np.array([worker.node for worker in trace.workers], np.intp)
    seconds = trace.tasks["end"] - trace.tasks["start"]
    timed = ran & np.isfinite(seconds)
    pairs = kinds[timed] * len(trace.nodes) + nodes[trace.tasks["worker"][timed]]
    known, which = np.unique(pairs, return_inverse=True)
    spent = np.bincount(which, seconds[timed]) / np.bincount(which) * 1e6
    means = {pair: f"{mean:.6g}" for pair, mean in zip(known.tolist(), spent, strict=True)}
    listed = nodes[np.argsort(worker_numbers(trace.nodes, trace.workers))][:_MOST_ESTIMATES]
    for kind in range(kinds.max(initial=-1) + 1):
        yield " ".join(means.get(p, "nan") for p in (kind * len(trace.nodes) + listed).tolist())


def worker_lines(trace: Trace) -> Iterator[str]:
    numbers = worker_numbers(trace.nodes, trace.workers)
    for worker, number in zip(trace.workers, numbers, strict=True):
        given = re.fullmatch("device:([0-9]+)", trace.nodes[worker.node].name)
        yield f"WorkerId: {number}\nMemoryNode: {int(given[1]) + 1 if given else worker.node}\n"


def handles(trace: Trace) -> Iterator[tuple[str, str, str]]:
    """Yield the shape, address and size of each region."""
    addresses = Codes()
    for region in trace.regions.values():
        array, lengths = trace.arrays[region.array], [stop - start for start, stop in region.box]
        size = str(math.prod(lengths) * array.itemsize)
        if trace.from_starpu and (named := re.fullmatch(r"([0-9a-f]+)(?: (\S+))?", array.name)):
            shape = named[2] or NO_SHAPE
            yield shape if quoted(shape) == shape else NO_SHAPE, named[1], size
        else:
            # A variable, vector, matrix, block or tensor, with the fastest axis first.
            shape = "x".join(map(str, [*lengths[::-1], array.itemsize]))
            address = addresses[region.array, region.box] + 1
            yield "vVMBT"[min(len(lengths), 4)] + shape, f"{address:x}", size


def tag_lines(tag: str | int | None) -> str:
    if tag is None:
        return "Tag: 0\n"
    if isinstance(tag, str):
        return f"Tag: 0\nExactTag: {json.dumps(tag)}\n"
    return f"Tag: {tag:x}\n" if 0 < tag < 2**64 else f"Tag: 0\nExactTag: {tag:d}\n"

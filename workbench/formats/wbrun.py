"""The `.wbrun` format, which docs/runs.md describes."""

import json
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import RunFileError
from workbench.files import replacing
from workbench.runs.descriptions import ArrayInfo, NodeInfo, RegionInfo, WorkerInfo
from workbench.runs.trace import TABLES, UNKNOWN, Table, Trace

FORMAT, VERSION = "wbrun", 2
# The version that each table came with, if not the first.
_SINCE = {"estimates": 2} | dict.fromkeys(
    ["orders", "errands", "packings", "holdings", "waits", "compilations"], 3
)
# A small archive can unpack to far more than any run that fits in memory.
_LARGEST_BYTES = 8 * 2**30


def write(trace: Trace, path: Path) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "duration": trace.duration,
        "nodes": [asdict(node) for node in trace.nodes],
        "workers": [asdict(worker) for worker in trace.workers],
        "codelets": trace.codelets,
        "tags": dict(trace.tags),
        "arrays": {key: asdict(array) for key, array in trace.arrays.items()},
        "regions": {key: asdict(region) for key, region in trace.regions.items()},
    }
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("run.json", json.dumps(header))
        for name, dtype in TABLES.items():
            for column in dtype.names or ():
                archive.writestr(f"{name}/{column}", getattr(trace, name)[column].tobytes())


def read(path: Path) -> Trace:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path)
        except RunFileError:
            raise
        except _DAMAGE as error:
            raise RunFileError(
                f"{path} is not a .wbrun file, or is damaged ({error}). Give a file that "
                "`run.save` wrote, or copy it again."
            ) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(AttributeError, KeyError, OverflowError, TypeError, ValueError),
)


def _read_archive(archive: zipfile.ZipFile, path: Path) -> Trace:
    if sum(member.file_size for member in archive.infolist()) > _LARGEST_BYTES:
        raise RunFileError(f"{path} unpacks to over 8 GiB, the most that is read. Record less.")
    header = json.loads(archive.read("run.json"))
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] > VERSION:
        raise RunFileError(
            f"{path} has format version {header['version']}, and this workbench reads up to "
            f"{VERSION}. Upgrade codelet-workbench."
        )
    trace = Trace(
        duration=float(header["duration"]),
        nodes=tuple(map(_read_node, header["nodes"])),
        workers=tuple(WorkerInfo(str(w["name"]), int(w["node"])) for w in header["workers"]),
        codelets=tuple(map(str, header["codelets"])),
        tags={int(task): tag for task, tag in header["tags"].items()},
        arrays={
            int(key): ArrayInfo(str(array["name"]), tuple(array["shape"]), str(array["dtype"]))
            for key, array in header["arrays"].items()
        },
        regions={
            int(key): RegionInfo(region["array"], tuple((a, b) for a, b in region["box"]))
            for key, region in header["regions"].items()
        },
        **{
            name: _read_table(archive, name, dtype)
            for name, dtype in TABLES.items()
            if header["version"] >= _SINCE.get(name, 1)
        },
    )
    _check_references(trace)
    return trace


def _read_node(node: dict[str, Any]) -> NodeInfo:
    limit = None if node.get("limit") is None else int(node["limit"])
    return NodeInfo(str(node["name"]), str(node["hardware"]), int(node["capacity"]), limit)


def _read_table(archive: zipfile.ZipFile, name: str, dtype: np.dtype[Any]) -> Table:
    columns = {
        column: np.frombuffer(archive.read(f"{name}/{column}"), dtype[column])
        for column in dtype.names or ()
        if column not in UNKNOWN or f"{name}/{column}" in archive.namelist()
    }
    lengths = {len(values) for values in columns.values()}
    if len(lengths) > 1:
        raise ValueError(f"the columns of its {name} differ in length")
    table = np.empty(lengths.pop(), dtype)
    for column in dtype.names or ():
        table[column] = columns.get(column, UNKNOWN.get(column))
    return table


def _check_references(trace: Trace) -> None:
    nodes, arrays = range(len(trace.nodes)), list(trace.arrays)
    references: list[tuple[str, Any, Any]] = [
        ("codelet", trace.tasks["codelet"], range(-1, len(trace.codelets))),
        ("worker", trace.tasks["worker"], range(-1, len(trace.workers))),
        ("node", [worker.node for worker in trace.workers], nodes),
        ("node", trace.transfers["source"], nodes),
        ("node", trace.transfers["target"], nodes),
        ("node", trace.allocations["node"], nodes),
        ("node", trace.estimates["node"], nodes),
        ("array", trace.transfers["array"], arrays),
        ("array", trace.allocations["array"], arrays),
    ]
    for what, used, known in references:
        if not np.isin(used, known).all():
            raise ValueError(f"it refers to a {what} that it does not describe")

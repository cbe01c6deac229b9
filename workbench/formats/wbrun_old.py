"""Versions 1 and 2 of `.wbrun`, whose columns are raw numbers and whose data is in the header."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.formats.wbrun_archive import Reader
from workbench.runs import codec
from workbench.runs.machine_checks import require
from workbench.runs.trace import TABLES, UNKNOWN, Table, Trace

_FIELDS = ("duration", "nodes", "workers", "codelets", "tags", "arrays", "regions")
_HEADER = codec.record({name: codec.fields_of(Trace)[name] for name in _FIELDS})
_FIRST_TABLES = ("tasks", "edges", "accesses", "iterations", "transfers", "allocations")
_TABLES = {1: _FIRST_TABLES, 2: (*_FIRST_TABLES, "estimates")}
_LONGEST_DTYPE = 10_000


def read(archive: Reader, header: dict[str, Any], version: int) -> Trace:
    rows = {name: _count_rows(archive, name) for name in _TABLES[version]}
    archive.budget.spend(sum(count * TABLES[name].itemsize for name, count in rows.items()))
    tables: dict[str, Any] = {
        name: _read_table(archive, name, count) for name, count in rows.items()
    }
    trace = Trace(**_HEADER.decode(header), **tables)
    itemsizes = {dtype: _itemsize(dtype) for dtype in {a.dtype for a in trace.arrays.values()}}
    arrays = {key: replace(a, itemsize=itemsizes[a.dtype]) for key, a in trace.arrays.items()}
    return _without_loose_ends(replace(trace, arrays=arrays))


def _stored_columns(name: str) -> list[str]:
    later = () if name == "accesses" else UNKNOWN
    return [column for column in TABLES[name].names or () if column not in later]


def _count_rows(archive: Reader, name: str) -> int:
    counts = {
        divmod(archive.size(f"{name}/{column}"), TABLES[name][column].itemsize)
        for column in _stored_columns(name)
    }
    count, rest = counts.pop()
    require(not counts and not rest, f"the columns of its {name} differ in length")
    return count


def _read_table(archive: Reader, name: str, count: int) -> Table:
    dtype = TABLES[name]
    table, stored = np.empty(count, dtype), _stored_columns(name)
    for column in stored:
        table[column] = np.frombuffer(archive.whole(f"{name}/{column}"), dtype[column])
    for column in set(dtype.names or ()).difference(stored):
        table[column] = UNKNOWN[column]
    return table


def _itemsize(dtype: str) -> int:
    """Return the size of a dtype from its `str`, which for records is a list or a dict."""
    try:
        is_literal = dtype.startswith(("[", "{", "(")) and len(dtype) <= _LONGEST_DTYPE
        return int(np.dtype(ast.literal_eval(dtype) if is_literal else dtype).itemsize)
    except Exception:  # Both parsers raise many kinds, and the run is of use without it.
        return 1


def _without_loose_ends(trace: Trace) -> Trace:
    """Leave out what refers to tasks or regions outside the run, and repeated edges."""
    ids, edges, accesses = trace.tasks["id"], trace.edges, trace.accesses
    edges = edges[np.isin(edges["before"], ids) & np.isin(edges["after"], ids)]
    order = np.lexsort((edges["before"], edges["after"]))
    in_order = edges[order]
    described = np.isin(accesses["region"], list(trace.regions))
    tagged = np.isin(list(trace.tags), ids)
    return replace(
        trace,
        edges=np.delete(edges, order[1:][in_order[1:] == in_order[:-1]]),
        accesses=accesses[described & np.isin(accesses["task"], ids)],
        iterations=trace.iterations[np.isin(trace.iterations["task"], ids)],
        estimates=trace.estimates[np.isin(trace.estimates["task"], ids)],
        tags=dict(item for item, kept in zip(trace.tags.items(), tagged, strict=True) if kept),
    )

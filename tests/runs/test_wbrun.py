import time
import tracemalloc
import zipfile
from dataclasses import MISSING, fields, replace

import numpy as np
import pytest

import workbench as wb
from tests.runs.archives import (
    assert_same,
    column_by_the_manual,
    full_trace,
    members_of,
    write_members,
)
from workbench.kernels import cholesky
from workbench.runs.formats import wbrun_archive
from workbench.traces.trace import EDGE, TABLES, TASK, Trace


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.wbrun"


def check_round_trip(run, path):
    run.save(path)
    assert_same(run._trace, wb.load(path)._trace)


def chain(count):
    tasks, edges = np.zeros(count, TASK), np.zeros(count - 1, EDGE)
    tasks["id"], tasks["recipe"], tasks["outcome"] = np.arange(count), -1, 2
    tasks["start"] = np.cumsum(np.random.default_rng(0).random(count))
    tasks["end"] = tasks["start"] + 0.5
    edges["before"], edges["after"] = tasks["id"][:-1], tasks["id"][1:]
    full = full_trace()
    return Trace(count, full.nodes, full.workers, ("link",), {}, {}, tasks, edges)


def test_every_field_of_a_run_survives(path):
    trace = replace(full_trace(), from_starpu=True)
    for field in (field for field in fields(Trace) if field.compare):
        value = getattr(trace, field.name)
        assert len(value) if field.name in TABLES else value, f"give full_trace some {field.name}"
        assert field.default is MISSING or value != field.default
    check_round_trip(wb.Run(trace), path)
    assert list(path.parent.iterdir()) == [path]


def test_a_run_with_evictions_spills_reductions_and_failures_survives(add, opencl, path):
    tally = wb.codelet("def tally(x: wb.R, s: wb.Reduce): s += x.sum()", target="python")
    fail = wb.codelet("def fail(y: wb.RW): raise ValueError('planted')", target="python")
    with wb.Runtime(cpus=2, devices=["opencl"], memory_limit={"opencl": 256, "host": 512}):
        y, total = wb.register(np.zeros((8, 8))), wb.register(np.zeros(1))
        spilled = wb.empty((16, 8), np.float64)
        with pytest.raises(wb.TaskError, match="planted"), wb.record() as run:
            for tile in y.tiles((4, 4)):
                add.options(on="opencl", flops=float("inf"))(1, tile)
                tally(tile, total)
            for tile in spilled.tiles((4, 8)):
                with tile.acquire(wb.W) as values:
                    values[...] = 1
            y[:2].prefetch("opencl")
            y[:2].wont_use()
            assert total.read() == 64
            fail(total)
            add(1, total)
    assert run._trace.allocations["evicted"].any() and len(run._trace.packings)
    check_round_trip(run, path)


def test_a_run_that_begins_amid_other_work_and_gives_tags_late_survives(opencl, add, gate, path):
    x, y, z = (wb.register(np.zeros(4)) for _ in range(3))
    add.options(on="opencl")(1, z).wait()
    gate.hold(x)
    add.options(on="opencl", after="inside")(1, x)
    with wb.record() as run:
        add.options(after="late", tag="inside", iteration=np.int64(2))(1, y)
        add.options(tag="late")(1, z)
        add.options(tag=2**62)(1, x)
        gate.open()
    assert (run._trace.edges["before"] > run._trace.edges["after"]).any()
    check_round_trip(run, path)


def test_a_factorisation_of_plain_arrays_survives(cpu, path):
    with wb.record() as run:
        cholesky(np.eye(12), tile=4)
    check_round_trip(run, path)


def test_each_of_starpus_traces_survives(starpu_data, path):
    traces = sorted(starpu_data.glob("cases/*/tasks.rec"))
    assert traces
    for trace in traces:
        check_round_trip(wb.load(trace), path)


def test_the_manual_suffices_to_read_a_column(path):
    trace = chain(70_000)
    trace.tasks["priority"][:4] = [2**63 - 1, -(2**63), 0, -1]
    check_round_trip(wb.Run(trace), path)
    members = members_of(path)
    assert members["run.json"]["rows"] == {"tasks": 70_000, "edges": 69_999}
    for name in ("priority", "start", "recipe"):
        column = column_by_the_manual(members[f"tasks/{name}"], 70_000, TASK[name])
        np.testing.assert_array_equal(column, trace.tasks[name])
    # The two columns of random times hold about 11 bytes that nothing can compress.
    assert path.stat().st_size < 14 * 70_000


def test_the_same_run_gives_the_same_bytes_at_any_time(path, monkeypatch):
    wb.Run(full_trace()).save(path)
    first, tomorrow = path.read_bytes(), time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    wb.load(path).save(path)
    assert path.read_bytes() == first


def test_attachments_are_not_copied_and_are_deflated_only_where_it_pays(path):
    noise = np.random.default_rng(0).random((2048, 1024))
    attachments = {"noise": noise.data, "zeros": np.zeros(2**20).data, "odd": noise[:3, ::500].data}
    run = wb.Run(replace(full_trace(), attachments=attachments))
    run.save(path)
    tracemalloc.start()
    try:
        run.save(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < noise.nbytes / 4
    with zipfile.ZipFile(path) as archive:
        methods = [archive.getinfo(f"attachments/{index}").compress_type for index in (0, 1)]
    assert methods == [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]
    assert wb.load(path)._trace.attachments == {n: bytes(v) for n, v in attachments.items()}


def test_nothing_is_saved_that_is_too_large_to_load(path, monkeypatch):
    monkeypatch.setattr(wbrun_archive, "LARGEST_BYTES", 50_000)
    check_round_trip(wb.Run(replace(full_trace(), attachments={"zeros": bytes(60_000)})), path)
    earlier = path.read_bytes()
    with pytest.raises(ValueError, match=r"not saved.*in parts"):
        wb.Run(chain(1000)).save(path)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


def test_a_field_that_a_file_lacks_takes_its_default(path):
    wb.Run(full_trace()).save(path)
    members = members_of(path)
    del members["run.json"]["scheduler"], members["run.json"]["nodes"][1]["speed"]
    trace = wb.load(write_members(path, members))._trace
    assert (trace.scheduler, trace.nodes[1].speed, trace.nodes[1].cores) == ("", 1.0, 1)

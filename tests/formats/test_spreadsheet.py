import csv
from dataclasses import replace

import numpy as np
import pandas as pd

import workbench as wb
from workbench.models.descriptions import RegionInfo
from workbench.traces.trace import ACCESS

from ..widgets.traces import dense_trace
from .exported import AWKWARD_NAMES, awkward_run, empty_run, saved, small_run, spelled


def test_pandas_reads_the_table_of_the_runs_tasks(tmp_path):
    run = small_run(tags={})
    read, table = pd.read_csv(saved(run, tmp_path / "run.csv")), run.tasks.to_pandas()
    assert list(read.columns) == [*table.columns, "data", "predicted"]
    for column in table.columns:
        assert read[column].dropna().to_dict() == table[column].dropna().to_dict(), column
    assert read["data"].dropna().tolist() == ["W x", "R x; RW x[0:2, 4:8]"]


def test_negative_numbers_stay_numbers(tmp_path):
    row = saved(small_run(), tmp_path / "run.csv").read_text().splitlines()[2]
    assert ",-3,2000000000.0,-7,5," in row


def test_no_name_is_a_formula_or_leaves_its_cell(tmp_path):
    with saved(awkward_run(), tmp_path / "run.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, strict=True))
    for name, row in zip(map(spelled, AWKWARD_NAMES), rows, strict=True):
        guarded = "'" * (name.lstrip()[0] in "=+-@") + name
        assert (row["codelet"], row["tag"], row["data"]) == (guarded, guarded, f"R {name}")
    assert pd.read_csv(tmp_path / "run.csv")["codelet"].tolist() == [r["codelet"] for r in rows]


def test_a_prediction_is_marked_and_an_empty_run_has_its_headings(tmp_path):
    for predicted in (False, True):
        table = pd.read_csv(saved(small_run(predicted=predicted), tmp_path / "run.csv"))
        assert set(table["predicted"]) == {predicted}
    assert pd.read_csv(saved(empty_run(), tmp_path / "run.csv")).shape == (0, table.shape[1])


def test_each_task_of_a_long_run_keeps_its_own_arguments(tmp_path):
    trace = dense_trace(40_000, cpus=2)
    accesses = np.array(
        [(task, 0, 1) for task in range(100, 40_100) for _ in range(task % 3)], ACCESS
    )
    run = wb.Run(replace(trace, accesses=accesses, regions={0: RegionInfo(1, ())}))
    table = pd.read_csv(saved(run, tmp_path / "run.csv"), keep_default_na=False)
    assert table["data"].tolist() == [["", "R y", "R y; R y"][i % 3] for i in range(100, 40_100)]

import gzip

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.formats.recfiles import load, record, task
from workbench.runs.formats.starpu import sched_rec
from workbench.traces.directives import Directives, Prefetch

TWO_BUFFERS = {"Handles": "a b", "Modes": "R W", "Sizes": "4 4"}


@pytest.fixture
def read(tmp_path):
    """Read directives for the jobs 11 → 12, 13 and 15, and the empty 16: submit orders 1 to 6."""
    jobs = [task(10 + order, SubmitOrder=order, **TWO_BUFFERS) for order in (1, 3, 5)]
    jobs += [task(12, SubmitOrder=2, DependsOn=11), record(JobId=16, SubmitOrder=6)]
    usual = load(tmp_path, *jobs)

    def read(text, run=usual):
        (tmp_path / "sched.rec").write_bytes(text if isinstance(text, bytes) else text.encode())
        return sched_rec.read(tmp_path / "sched.rec", run._trace)

    return read


EXAMPLE = (
    record(SubmitOrder=1, Priority=-3, Workers="0 2 0")
    + record(SubmitOrder=3, SpecificWorker=1, Workerorder=2, DependsOn="2 5 2")
    + record(SubmitOrder=5, Workers=1, Workerorder=1, Priority=0)
    + record(SubmitOrder=2, SpecificWorker=-1, Workerorder=0)
    + record(SubmitOrder=6, SpecificWorker=1, Workerorder=3, DependsOn=3)
    + record(Prefetch=3, Parameters="1 0", MemoryNode=4, DependsOn=1)
)


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE,
        f"\ufeff# Mine\n\n{EXAMPLE}Note: x".replace("\n\nNote", "\nNote").replace("\n", "\r\n"),
        gzip.compress(EXAMPLE.replace("Workerorder", "WorkerOrder").encode()),
    ],
    ids=["plain", "windows", "gzip"],
)
def test_submit_orders_become_task_ids(read, text):
    assert read(text) == Directives(
        priorities={11: -3, 15: 0},
        workers={11: (0, 2), 13: (1,), 15: (1,)},
        turns={13: 2, 15: 1},
        edges=[(12, 13), (15, 13), (13, 16)],
        prefetches=[Prefetch(13, 1, 4, (11,)), Prefetch(13, 0, 4, (11,))],
    )


def test_a_file_with_no_records_changes_nothing(read):
    assert read("# Nothing yet\n") == Directives()


def test_with_no_submit_orders_the_rows_count_from_one(read, tmp_path):
    run = load(tmp_path, task(7, SubmitOrder=None), task(9, SubmitOrder=None))
    assert read(record(SubmitOrder=2, Priority=1), run).priorities == {9: 1}


def test_a_submit_order_that_two_tasks_have_names_neither(read, tmp_path):
    run = load(tmp_path, task(1), task(2, SubmitOrder=1))
    with pytest.raises(wb.RunFileError, match="line 1: several tasks have the submit order 1"):
        read(record(SubmitOrder=1, Priority=1), run)


MISTAKES = {
    "line 5: no task has the submit order 4.*1 to 6": record(SubmitOrder=4),
    "line 5: no task has the submit order 11.*not the JobId": record(SubmitOrder=3, DependsOn=11),
    "line 5: the record has no SubmitOrder or Prefetch": record(Priority=1),
    "line 6: Priority has 'high'": record(SubmitOrder=3, Priority="high"),
    "line 6: Workers has '0,1'": record(SubmitOrder=3, Workers="0,1"),
    "line 5: .*line 1 has the SubmitOrder 2 too": record(SubmitOrder=2),
    "line 5: .*turn on one worker": record(SubmitOrder=3, Workers="0 1", Workerorder=1),
    "line 5: .*line 1 has turn 1 on worker 0": record(SubmitOrder=3, Workers=0, Workerorder=1),
    "line 5: SpecificWorker 2 is not in": record(SubmitOrder=3, SpecificWorker=2, Workers="0 1"),
    "line 5: .*cycle": record(SubmitOrder=1, DependsOn=2),
    "line 5: .*cycle.*Workerorder": record(SubmitOrder=1, SpecificWorker=0, Workerorder=2),
    "line 5: .*has no buffer 2. It has 2": record(Prefetch=3, Parameters=2, MemoryNode=1),
    "line 5: this Prefetch has no MemoryNode": record(Prefetch=3, Parameters=0),
    "line 5: a Prefetch takes no Priority": record(Prefetch=3, Priority=1),
    "line 5: MemoryNode goes with Prefetch": record(SubmitOrder=3, MemoryNode=1),
    "line 5: this seems to be a tasks.rec": task(1),
    "line 5: 'Submit' is not .*cut short": "Submit",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_with_its_line(read, message):
    with pytest.raises(wb.RunFileError, match=message):
        read(record(SubmitOrder=2, SpecificWorker=0, Workerorder=1) + MISTAKES[message])


ORDER, SMALL = st.sampled_from([1, 2, 3, 5, 6]), st.integers(0, 2)
CHANGE = st.fixed_dictionaries(
    {"SubmitOrder": ORDER},
    optional=dict.fromkeys(["Priority", "SpecificWorker", "Workers", "Workerorder"], SMALL)
    | {"DependsOn": ORDER},
)
FETCH = st.fixed_dictionaries({"Prefetch": ORDER, "Parameters": SMALL, "MemoryNode": SMALL})


@settings(
    derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
@given(
    records=st.lists(CHANGE | FETCH, max_size=4), at=st.integers(0, 99), noise=st.binary(max_size=2)
)
def test_any_file_gives_sound_directives_or_a_message(read, records, at, noise):
    text = "".join(record(**fields) for fields in records).encode()
    try:
        found = read(text[:at] + noise + text[at:])
    except wb.RunFileError as error:
        assert "sched.rec" in str(error)
        return
    named = {*found.priorities, *found.workers, *(job for edge in found.edges for job in edge)}
    assert named <= {11, 12, 13, 15, 16}
    assert all(before != after for before, after in found.edges) and (12, 11) not in found.edges
    turns = [(*found.workers.get(job, [-job]), turn) for job, turn in found.turns.items()]
    assert len(set(turns)) == len(turns) and all(len(turn) == 2 for turn in turns)
    assert all(p.task in (11, 13, 15) and p.buffer < 2 for p in found.prefetches)


def test_a_replay_follows_the_file(tmp_path):
    run = load(
        tmp_path, *(task(job, SubmitOrder=job - 10, WorkerId=job % 2) for job in (11, 12, 13))
    )
    turns = [record(SubmitOrder=4 - n, SpecificWorker=1, Workerorder=n) for n in (1, 2, 3)]
    (tmp_path / "sched.rec").write_text("".join(turns))
    tasks = run.simulate(sched_rec=tmp_path / "sched.rec")._trace.tasks
    assert tasks["id"][tasks["start"].argsort()].tolist() == [13, 12, 11]
    assert tasks["worker"].tolist() == [1, 1, 1]

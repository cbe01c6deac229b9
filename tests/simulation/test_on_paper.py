"""Predictions that can be checked by hand."""

import random

import pytest

import workbench as wb
from tests.formats.recfiles import record
from workbench.models.policies import POLICIES

from .checks import assert_possible
from .paper import MB, machine, ms, spans, task, trace


def with_cpus(run, cpus, **settings):
    return run.simulate(machine=run.machine.edited(cpus=cpus), **settings)


@pytest.mark.parametrize("scheduler", POLICIES)
@pytest.mark.parametrize(("cpus", "makespan"), [(1, 15), (2, 9), (3, 9), (4, 6), (9, 6)])
def test_a_fork_and_a_join(tmp_path, scheduler, cpus, makespan):
    middle = [task(job, 3, [1]) for job in range(2, 6)]
    run = trace(tmp_path, task(1, 1), *middle, task(6, 2, range(2, 6)))
    assert ms(with_cpus(run, cpus, scheduler=scheduler)) == makespan


@pytest.mark.parametrize(("scheduler", "makespan"), [("eager", 12), ("prio", 10), ("dmdas", 10)])
def test_a_priority_starts_the_long_chain_first(tmp_path, scheduler, makespan):
    run = trace(tmp_path, task(1, 2), task(2, 2), task(3, 2, Priority=1), task(4, 8, [3]))
    assert ms(with_cpus(run, 2, scheduler=scheduler)) == makespan


def test_under_lws_a_worker_goes_on_with_what_it_made_ready(tmp_path):
    run = trace(tmp_path, task(1), task(2), task(3), task(4, after=[1]))
    order = {s: spans(run.simulate(scheduler=s))[4][1] for s in ("lws", "eager")}
    assert order == {"lws": 1, "eager": 3}


def test_edges_hold_through_records_with_no_worker_and_unknown_ones_are_ignored(tmp_path):
    join = record(JobId=7, DependsOn="1 99")
    run = trace(tmp_path, task(2, 4, [7]), join, task(1, 3), task(3, 1, [2]))
    assert ms(with_cpus(run, 4)) == 8


def test_shared_data_alone_orders_nothing_but_commuting_tasks_take_turns(tmp_path):
    for mode, makespan in (("RW", 2), ("X", 2), ("S", 2), ("RWC", 6)):
        run = trace(tmp_path, *(task(job, 2, uses={1: mode}) for job in (1, 2, 3)))
        assert ms(with_cpus(run, 3)) == makespan


def test_a_faster_node_divides_the_durations(tmp_path):
    run = trace(tmp_path, task(1, 6), task(2, 2, [1]))
    assert ms(run.simulate(machine=run.machine.edited(speed=4))) == 2


def test_data_crosses_a_link_once_and_comes_back_for_the_cpu(tmp_path):
    uses = {1: "RW"}
    run = trace(
        tmp_path,
        task(1, uses=uses),
        task(2, 1, [1], uses=uses),
        task(3, 1, [2], name="b", uses=uses),
    )
    predicted = run.simulate(machine=machine(tmp_path, latency=0.5, cuda_work=2, cpu_b=3))
    assert spans(predicted) == {
        1: ("cuda:0", 1.5, 3.5),
        2: ("cuda:0", 3.5, 5.5),
        3: ("cpu:0", 7, 10),
    }
    assert predicted.transfers[["source", "target", "bytes"]].tolist() == [
        ("host", "cuda:0", MB),
        ("cuda:0", "host", MB),
    ]


def test_a_link_carries_one_transfer_at_a_time_while_kernels_run(tmp_path):
    run = trace(tmp_path, task(1, uses={1: "R", 2: "R"}), task(2, uses={3: "R", 4: "R", 5: "R"}))
    predicted = run.simulate(machine=machine(tmp_path, cuda_work=1))
    assert spans(predicted) == {1: ("cuda:0", 2, 3), 2: ("cuda:0", 5, 6)}


@pytest.mark.parametrize(
    ("bus", "starts"), [(None, [1, 3]), (2e9, [1, 3]), (1e9, [2, 4]), (0.5e9, [4, 8])]
)
def test_transfers_share_a_bus_and_speed_up_when_one_ends(tmp_path, bus, starts):
    three = {2: "R", 3: "R", 4: "R"}
    run = trace(tmp_path, task(1, uses={1: "R"}), task(2, uses=three, worker=1))
    predicted = run.simulate(machine=machine(tmp_path, gpus=2, bus=bus, cuda_work=1), fixed=True)
    assert [start for _, start, _ in spans(predicted).values()] == starts


def test_a_slow_link_leaves_its_share_of_a_bus_to_the_others(tmp_path):
    run = trace(tmp_path, task(1, uses={1: "R"}), task(2, uses={2: "R"}, worker=1))
    slow = machine(tmp_path, gpus=2, bus=1e9, cuda_work=1).edited(bandwidth={"cuda:0": 0.2e9})
    assert [start for _, start, _ in spans(run.simulate(machine=slow, fixed=True)).values()] == [
        5,
        1.25,
    ]


@pytest.mark.parametrize(("peers", "start"), [(True, 2), (False, 3)])
def test_data_goes_between_devices_directly_or_through_the_host(tmp_path, peers, start):
    run = trace(tmp_path, task(1, uses={1: "W"}), task(2, 1, [1], uses={1: "R"}, worker=1))
    predicted = run.simulate(
        machine=machine(tmp_path, gpus=2, peers=peers, cuda_work=1), fixed=True
    )
    assert spans(predicted)[2] == ("cuda:1", start, start + 1)


def test_an_edge_with_no_data_holds_between_devices(tmp_path):
    run = trace(tmp_path, task(1), task(2, 1, [1], worker=1))
    assert ms(run.simulate(machine=machine(tmp_path, gpus=2, cuda_work=5), fixed=True)) == 10


def test_earliest_finish_leaves_a_slow_cpu_out_and_eager_does_not(tmp_path):
    run, box = trace(tmp_path, *map(task, range(1, 5))), machine(tmp_path, cuda_work=1, cpu_work=20)
    assert ms(run.simulate(machine=box, scheduler="dmda")) == 4
    assert ms(run.simulate(machine=box, scheduler="eager")) > 19


def test_a_limit_makes_data_leave_and_return(tmp_path):
    run = trace(tmp_path, *(task(j, 1, [j - 1], uses={j % 2: "RW"}) for j in (1, 2, 3)))
    box = machine(tmp_path, cuda_work=1)
    assert ms(run.simulate(machine=box)) == 4
    tight = run.simulate(machine=box, memory_limit=MB)
    # Each task after the first waits for one write-back and one fetch.
    assert (ms(tight), tight.summary().evictions) == (7, 2)
    with pytest.raises(wb.TaskTooLargeError, match=r"work needs at once 976\.6 KiB on cuda:0"):
        run.simulate(machine=box, memory_limit=MB - 1)


def test_a_task_that_is_too_large_for_a_device_goes_to_the_cpu(tmp_path):
    run = trace(tmp_path, task(1, uses={1: "R", 2: "R"}))
    predicted = run.simulate(machine=machine(tmp_path, cuda_work=1, cpu_work=50), memory_limit=MB)
    assert spans(predicted) == {1: ("cpu:0", 0, 50)}


def test_wont_use_writes_back_as_soon_as_the_earlier_tasks_have_ended(tmp_path):
    hint = record(Control="WontUse", JobId=9, SubmitOrder=2, Handles=1)
    first, last = task(1, uses={1: "W"}), task(3, 1, [1], name="b")
    box = machine(tmp_path, cuda_work=2, cuda_b=5)
    assert not len(trace(tmp_path, first, last).simulate(machine=box).transfers)
    (moved,) = trace(tmp_path, first, hint, last).simulate(machine=box).transfers
    assert (moved["target"], moved["start"], moved["end"]) == ("host", 0.002, 0.003)


def test_fixing_keeps_the_workers_and_also_the_order(tmp_path):
    run = trace(
        tmp_path, task(1, 2, start=5), task(2, 1, start=0), task(3, 4, [2], worker=7, start=1)
    )
    assert spans(run.simulate(fixed=True)) == {
        1: ("cpu:0", 1, 3),
        2: ("cpu:0", 0, 1),
        3: ("cpu:1", 1, 5),
    }
    assert spans(run.simulate(fixed="workers"))[3] == ("cpu:1", 3, 7)
    with pytest.raises(wb.NoWorkerError, match="names worker 7, and the machine's go from 0 to 1"):
        run.simulate(machine=machine(tmp_path, cuda_work=1, cpu_work=1), fixed="workers")


def test_times_that_contradict_the_edges_give_way_to_them(tmp_path):
    run = trace(tmp_path, task(1, start=5), task(2, 1, [1], start=0))
    assert spans(run.simulate(fixed=True)) == {1: ("cpu:0", 0, 1), 2: ("cpu:0", 1, 2)}


@pytest.fixture
def directed(tmp_path):
    def simulate(run, *records, **settings):
        (tmp_path / "sched.rec").write_text("".join(records))
        return run.simulate(sched_rec=tmp_path / "sched.rec", **settings)

    return simulate


def test_sched_rec_sets_priorities_workers_turns_and_edges(tmp_path, directed):
    run = trace(tmp_path, task(1), task(2), task(3))
    three = run.machine.edited(cpus=3)
    assert spans(directed(run, record(SubmitOrder=3, Priority=5)))[3][1] == 0
    assert ms(directed(run, record(SubmitOrder=1, DependsOn="3"), machine=three)) == 2
    on_two = [record(SubmitOrder=order, Workers="1 2") for order in (1, 2, 3)]
    predicted = directed(run, *on_two, machine=three)
    assert ms(predicted) == 2 and set(predicted.tasks["worker"]) == {"cpu:1", "cpu:2"}
    turns = [
        record(SubmitOrder=o, SpecificWorker=2, Workerorder=t) for o, t in ((1, 3), (2, 1), (3, 2))
    ]
    assert spans(directed(run, *turns, machine=three)) == {
        1: ("cpu:2", 2, 3),
        2: ("cpu:2", 0, 1),
        3: ("cpu:2", 1, 2),
    }


def test_sched_rec_prefetches_after_the_tasks_that_it_names(tmp_path, directed):
    slow = [task(1, name="b"), task(2, 1, [1], name="b")]
    run, box = (
        trace(tmp_path, *slow, task(3, 1, [2], uses={1: "R"})),
        machine(tmp_path, cuda_work=1, cpu_b=3),
    )
    assert ms(run.simulate(machine=box)) == 8
    predicted = directed(
        run, record(Prefetch=3, Parameters=0, MemoryNode=1, DependsOn=1), machine=box
    )
    assert (ms(predicted), predicted.transfers["start"].tolist()) == (7, [0.003])
    assert predicted.summary().edges == run.summary().edges


@pytest.mark.parametrize(
    ("records", "complaint"),
    [
        ([record(SubmitOrder=1, SpecificWorker=9)], "names worker 9"),
        ([record(SubmitOrder=1, SpecificWorker=1)], "'work' on cpu:0, where it must run"),
        ([record(Prefetch=1, Parameters=0, MemoryNode=4)], "MemoryNode 4"),
        ([record(SubmitOrder=1, DependsOn=2)], "wait for each other"),
        (
            [record(SubmitOrder=o, SpecificWorker=0, Workerorder=3 - o) for o in (1, 2)],
            "wait for each other",
        ),
    ],
)
def test_a_sched_rec_that_cannot_be_followed_is_refused(tmp_path, directed, records, complaint):
    run = trace(tmp_path, task(1, uses={1: "R"}), task(2, 1, [1]))
    with pytest.raises(ValueError, match=complaint):
        directed(run, *records, machine=machine(tmp_path, cuda_work=1))


def test_a_codelet_with_no_duration_anywhere_is_named(tmp_path):
    run = trace(tmp_path, task(1), task(2, name="mystery"))
    with pytest.raises(
        wb.NoWorkerError, match=r"codelet 'mystery' on any node.*footprint 00000001"
    ):
        run.simulate(machine=machine(tmp_path, cuda_work=1))


def test_a_deep_chain_needs_no_recursion(tmp_path):
    joins = [record(JobId=job, DependsOn=job - 1) for job in range(2, 20_000)]
    run = trace(tmp_path, task(1), *joins, task(20_000, 1, [19_999]))
    assert ms(run.simulate(fixed=True)) == ms(run.simulate(scheduler=wb.Policy)) == 2


def test_a_device_does_not_idle_behind_a_task_that_is_not_ready(tmp_path):
    first = [task(1, name="a"), task(2, 1, [1], worker=1, name="b")]
    run = trace(tmp_path, *first, task(3, worker=2, name="b"), task(4, 1, [3], worker=1, name="d"))
    box = machine(tmp_path, gpus=2, cuda_a=100, cuda_b=10, cpu_b=10, cuda_d=50)
    assert ms(run.simulate(machine=box, fixed="workers")) == 110


@pytest.mark.parametrize("scheduler", POLICIES)
def test_the_workers_of_one_node_do_not_wait_for_each_other(tmp_path, scheduler):
    tasks = (task(j, 10, worker=j // 10, MemoryNode=j // 20, start=j % 10 * 10) for j in range(40))
    assert ms(trace(tmp_path, *tasks).simulate(fixed="workers", scheduler=scheduler)) == 100


def test_a_task_with_no_times_takes_those_of_its_model_or_its_likes(tmp_path):
    untimed = record(Name="work", Footprint=1, JobId=2, DependsOn=1, WorkerId=0)
    assert ms(trace(tmp_path, task(1, 4), untimed).simulate(fixed=True)) == 8
    assert ms(trace(tmp_path, untimed).simulate(machine=machine(tmp_path, cpu_work=3))) == 3
    with pytest.raises(wb.NoWorkerError, match="'work'"):
        trace(tmp_path, untimed).simulate()


@pytest.mark.parametrize("scheduler", ["eager", "dmdas"])
def test_a_turn_goes_first_and_may_be_on_the_recorded_worker(tmp_path, directed, scheduler):
    run, turn = (
        trace(tmp_path, task(1), task(2, worker=1), task(3)),
        record(SubmitOrder=3, Workerorder=1),
    )
    assert spans(directed(run, turn, fixed="workers", scheduler=scheduler))[3] == ("cpu:0", 0, 1)
    with pytest.raises(ValueError, match="task 3, which has no worker"):
        directed(run, turn)
    assert spans(directed(run, record(SubmitOrder=1, Workers="1 5 6")))[1][0] == "cpu:1"


@pytest.mark.parametrize("scheduler", POLICIES)
@pytest.mark.parametrize("limit", [None, 2 * MB])
def test_writers_with_no_edge_between_them_all_run_on_any_nodes(tmp_path, scheduler, limit):
    chance, box = random.Random(0), machine(tmp_path, gpus=2, cpus=2, cuda_work=2, cpu_work=3)
    for _ in range(10):
        uses = [
            {h: chance.choice(["R", "W", "RW"]) for h in chance.sample(range(4), 2)}
            for _ in range(30)
        ]
        tasks = (task(j, 1, [chance.randrange(j)], uses=use) for j, use in enumerate(uses, 1))
        run = trace(tmp_path, *tasks)
        assert_possible(run.simulate(machine=box, scheduler=scheduler, memory_limit=limit), run)

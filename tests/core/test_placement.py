"""Where the policies send tasks, on a virtual clock."""

import pytest

from tests.core.machine import HOST, WORK, Machine, device, independent_task
from workbench.core import messages, model, placement
from workbench.core.models import Models, Work
from workbench.core.policies import POLICIES, Policy
from workbench.modes import Mode
from workbench.runs.trace import Reason

TWO = [HOST, device("a")]


def by_node(*seconds):
    return lambda op: seconds[op.node] if isinstance(op, model.Launch) else 1e-4


def knowing(**seconds):
    models = Models()
    for make, duration in seconds.items():
        for _ in range(5):
            models.record_duration(make, WORK, duration)
    return models


@pytest.mark.parametrize("policy", ["dmda", "dmdas"])
@pytest.mark.parametrize("fast", [0, 1])
def test_most_tasks_go_where_they_were_measured_to_be_fast(fast, policy):
    machine = Machine(by_node(*[0.1, 0.001][:: 1 if fast else -1]), TWO, policy)
    machine.offer(*(independent_task(number, [0, 1]) for number in range(300)))
    machine.finish()
    assert len(machine.placed()) == 300
    assert 285 < machine.placed().count(fast) < 300


def test_a_slightly_faster_device_is_not_worth_a_long_transfer():
    machine = Machine(by_node(0.001, 0.0009), TWO, models=knowing(cpu=0.001, a=0.0009))
    for number in range(10):
        machine.offer(independent_task(number, [0, 1], elements=10**6, mode=Mode.R))
        machine.finish()
    assert machine.placed() == [0] * 10
    host, other = machine.launches[0].placement.options
    assert (host.missing_bytes, other.missing_bytes) == (0, 8 * 10**6)
    assert other.duration < host.duration and host.finish < other.finish


@pytest.mark.parametrize(("mode", "helped"), [(Mode.W, True), (Mode.RW, False)])
def test_a_slow_node_helps_out_only_if_the_data_need_not_go_to_it(mode, helped):
    machine = Machine(by_node(0.005, 0.001), TWO, models=knowing(cpu=0.005, a=0.001))
    machine.core.models.trials = lambda candidates: []
    tasks = [independent_task(number, [1], elements=10**6) for number in range(100)]
    machine.offer(*tasks)
    machine.finish()
    machine.offer(
        *(model.Task(t.id, [(t.accesses[0][0], mode)], {0: WORK, 1: WORK}) for t in tasks)
    )
    machine.finish()
    assert (0 in machine.placed()) == helped


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_shares_much_work_by_speed(policy):
    machine = Machine(by_node(0.04, 0.01), TWO, policy, knowing(cpu=0.04, a=0.01))
    machine.offer(*(independent_task(number, [0, 1]) for number in range(300)))
    machine.finish()
    # Two workers at 25 tasks a second, and one at 100.
    assert machine.now == pytest.approx(2.0, rel=0.05)


def test_a_huge_task_is_not_tried_where_small_ones_were_a_hundred_times_slower():
    def seconds(op):
        return op.task.choices[0].size * (1e-4 if op.node else 1e-6)

    machine = Machine(seconds, TWO)
    for number, size in enumerate([100] * 8 + [10**7] * 8):
        machine.offer(independent_task(number, [0, 1], work=Work("kernel", str(size), size)))
        machine.finish()
    assert 1 in machine.placed()[:8]
    assert machine.placed()[8:] == [0] * 8


@pytest.mark.parametrize(
    ("policy", "order"),
    [("eager", [0, 1, 2, 3, 4]), ("prio", [3, 4, 2, 0, 1]), ("dmda", [3, 4, 2, 0, 1])],
)
def test_a_device_takes_its_tasks_in_the_policys_order(policy, order):
    machine = Machine(by_node(1.0, 1.0), TWO, policy, knowing(a=1.0))
    machine.offer(*(independent_task(n, [1], rank) for n, rank in enumerate([0, 0, 1, 5, 3])))
    machine.finish()
    assert list(machine.launches) == order


@pytest.mark.parametrize(("policy", "second"), [("dmda", 1), ("dmdas", 3)])
def test_only_dmdas_starts_first_what_has_its_data(policy, second):
    machine = Machine(by_node(1.0, 1.0), TWO, policy, knowing(a=1.0))
    tasks = [independent_task(number, [1], mode=Mode.R) for number in range(4)]
    tasks[3] = model.Task(3, tasks[0].accesses, {1: WORK})
    machine.offer(*tasks)
    machine.finish()
    assert list(machine.launches)[1] == second


def test_lws_follows_the_data_until_another_node_is_idle():
    machine = Machine(by_node(1.0, 1.0), TWO, "lws", knowing(cpu=1.0, a=1.0))
    accesses = independent_task(0, [], mode=Mode.R).accesses
    tasks = [model.Task(number, accesses, {0: WORK, 1: WORK}) for number in range(13)]
    machine.offer(model.Task(99, [(tasks[0].accesses[0][0], Mode.W)], {1: WORK}))
    machine.finish()
    machine.offer(tasks[0])
    machine.finish()
    assert machine.launches[0].node == 1
    machine.offer(*tasks[1:])
    machine.finish()
    reasons = {(launch.node, launch.placement.reason) for launch in machine.launches.values()}
    assert reasons == {(1, Reason.CHOSEN), (0, Reason.STOLEN)}
    assert machine.placed().count(0) >= 7


@pytest.mark.parametrize(
    ("cores", "seconds", "fewest", "most"),
    [(1, 0.03, 0, 0), (1, 0.001, 270, 299), (4, 0.005, 0, 2), (4, 0.001, 150, 299)],
)
def test_a_device_on_the_hosts_cores_must_beat_all_that_it_takes(cores, seconds, fewest, most):
    nodes = [model.Node("host", 2 * cores, None, "cpu"), device("a", cores=cores)]
    machine = Machine(by_node(0.01, seconds), nodes, models=knowing(cpu=0.01, a=seconds))
    machine.core.models.trials = lambda candidates: []
    machine.offer(*(independent_task(number, [0, 1]) for number in range(300)))
    machine.finish()
    assert fewest <= machine.placed().count(1) <= most


def test_short_tasks_follow_a_clear_choice_but_only_while_their_data_is_there():
    machine = Machine(by_node(0.001, 0.0001), TWO, models=knowing(cpu=0.001, a=0.0001))
    machine.core.models.trials = lambda candidates: []
    there = independent_task(0, [1], elements=10**6)
    machine.offer(there)
    for number in range(1, 20):
        machine.finish()
        machine.offer(model.Task(number, [(there.accesses[0][0], Mode.RW)], {0: WORK, 1: WORK}))
    machine.offer(independent_task(20, [0, 1], elements=10**6, mode=Mode.R))
    machine.finish()
    assert machine.placed() == [1] * 20 + [0]
    compared = [n for n, op in machine.launches.items() if op.placement.reason is Reason.CHOSEN]
    assert compared == [0, 1, 17, 20]


def test_a_device_whose_first_timings_were_far_too_long_gets_its_work_back():
    stalls = iter([0.03] * 3)
    machine = Machine(lambda op: next(stalls, 1e-4) if op.node else 1e-3, TWO)
    for number in range(200):
        machine.offer(independent_task(number, [0, 1]))
        machine.finish()
    assert machine.placed()[100:].count(1) > 95


def test_a_slow_first_run_does_not_send_a_flood_of_tasks_elsewhere():
    firsts = iter([0.2] * 2)
    machine = Machine(lambda op: 0.05 if op.node else next(firsts, 0.002), TWO)
    machine.offer(*(independent_task(number, [0, 1]) for number in range(100)))
    machine.finish()
    assert machine.placed().count(1) < 10


def test_switching_places_the_tasks_that_had_no_node_yet():
    class OnDevice(Policy):
        def choose(self, task, options):
            return options[-1]

    machine = Machine(by_node(1.0, 1.0), TWO, "eager")
    machine.offer(*(independent_task(number, [0, 1]) for number in range(20)))
    machine.send(messages.Switched(OnDevice()))
    machine.finish()
    assert (machine.placed().count(0), machine.placed().count(1)) == (4, 16)


def test_time_spent_waiting_for_data_is_counted_apart():
    machine = Machine(lambda op: 1.0 if isinstance(op, model.Launch) else 3.0, TWO)
    machine.offer(*(independent_task(number, [1], mode=Mode.R) for number in range(2)))
    machine.finish()
    # The second copy overlaps the first kernel.
    assert (machine.now, machine.core.loads[1].fetching_seconds) == (7.0, 5.0)


@pytest.mark.parametrize("policy", ["dmda", "lws"])
def test_passing_over_like_nodes_of_a_cluster_changes_no_choice(policy, monkeypatch):
    peers = frozenset(range(1, 13))
    nodes = [HOST, *(model.Node(f"n{i}", 1, 2**40, "ab"[i % 2], peers=peers) for i in peers)]

    def run():
        machine = Machine(lambda op: 1e-3, nodes, policy, knowing(a=1e-3, b=2e-3))
        machine.core.models.trials = lambda candidates: []
        areas = [independent_task(number, [], elements=1000).accesses[0][0] for number in range(40)]
        for step in range(6):
            old, new = (areas[:20], areas[20:])[:: 1 if step % 2 else -1]
            uses = [[(old[i - 1], Mode.R), (old[i], Mode.R), (new[i], Mode.W)] for i in range(20)]
            choices = dict.fromkeys(sorted(peers), WORK)
            machine.offer(*(model.Task(20 * step + i, uses[i], choices) for i in range(20)))
            machine.finish()
        return machine.placed(), sum(len(x.placement.options) for x in machine.launches.values())

    placed, compared = run()
    monkeypatch.setattr(placement, "_MANY_NODES", 100)
    assert run() == (placed, 12 * 120) and compared < 8 * 120


@pytest.mark.parametrize(("seconds", "nodes_used"), [(1e-5, 1), (1.0, 8)])
def test_on_a_cluster_only_long_tasks_are_worth_a_copy_each(seconds, nodes_used):
    peers = frozenset(range(1, 9))
    nodes = [HOST, *(model.Node(f"remote:{i}", 1, 2**40, "far", peers=peers) for i in peers)]
    machine = Machine(lambda op: seconds, nodes, models=knowing(far=seconds))
    reading = independent_task(0, [], mode=Mode.R).accesses
    machine.offer(*(model.Task(n, reading, dict.fromkeys(peers, WORK)) for n in range(16)))
    machine.finish()
    assert len(set(machine.placed())) == nodes_used

"""The models against simulated devices, whose true costs are known."""

import gc
import json
import math
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from workbench.models.knowledge import Knowledge
from workbench.models.models import Models, Work

KB, MB, GB = 2**10, 2**20, 2**30
SEEDS = range(10)


def work(size, variant="v", footprint=None):
    return Work(variant, footprint or f"uint8[{size}]", size)


def taught(samples, size=MB):
    models = Models()
    for seconds in samples:
        models.record_duration("gpu", work(size), seconds)
    return models


def learned(law, sizes):
    models = Models()
    for size in sizes:
        for _ in range(3):
            models.record_duration("gpu", work(size), law(size))
    return models


def data_of(models):
    return models.merged_into(models._stored).to_data()


def restarted(models):
    return Models(Knowledge.from_data(json.loads(json.dumps(data_of(models)))))


def constant(seconds):
    return lambda size: seconds


class Machine:
    """Runs one task at a time: as a trial if one is wanted, or else where it should be quickest."""

    def __init__(self, seed=0, models=None, compiles=0.4, recompiles=(), **laws):
        self.models, self.laws = models or Models(), laws
        self.random = random.Random(seed)
        self.compiles, self.recompiles, self.compiled = compiles, recompiles, set()
        # Per device, the factors by which its next runs are too long.
        self.stalls = {device: [] for device in laws}
        self.trials = 0
        self.seconds = 0.0

    def run_on(self, device, size):
        seconds = self.laws[device](size) * self.random.lognormvariate(0, 0.1)
        if self.stalls[device]:
            seconds *= self.stalls[device].pop(0)
        self.seconds += seconds
        key = device, size if device in self.recompiles else None
        if key not in self.compiled:
            self.compiled.add(key)
            seconds += self.compiles
        self.models.record_duration(device, work(size), seconds)

    def place(self, size):
        candidates = [(device, work(size)) for device in self.laws]
        if trials := self.models.trials(candidates):
            chosen = trials[0]
            self.trials += 1
        else:
            durations = [self.models.duration(*candidate) for candidate in candidates]
            chosen = durations.index(min(durations))
        self.models.note_placement(candidates, chosen)
        self.run_on(candidates[chosen][0], size)
        return candidates[chosen][0]

    def run(self, count, size=MB):
        return Counter(self.place(size) for _ in range(count))

    def run_each(self, sizes):
        return Counter(map(self.place, sizes))

    def ragged(self, count, low=MB, high=3 * MB):
        return self.random.sample(range(low, high), count)


def test_nothing_is_known_of_another_device_or_an_edited_variant():
    models = taught([1, 1, 1])
    assert models.duration("cpu", work(MB)) is None
    assert models.duration("gpu", work(MB, "edited")) is None
    assert models.trials([("gpu", work(MB)), ("gpu", work(MB, "edited"))]) == [1]


def test_the_first_run_is_only_a_bound_until_the_second():
    assert taught([3.0]).duration("gpu", work(MB)) == 3.0
    assert taught([3.0, 0.002]).duration("gpu", work(MB)) == 0.002
    assert taught([3.0, 0.002]).duration("gpu", work(2 * MB)) < 0.005


def test_the_first_run_of_each_process_is_dropped():
    models = taught([3.0, 0.1, 0.1])
    for _ in range(10):
        models = restarted(models)
        models.record_duration("gpu", work(MB), 0.9)
    assert models.duration("gpu", work(MB)) == 0.1


@pytest.mark.parametrize("seconds", [float("nan"), float("inf"), -1.0])
def test_impossible_timings_are_ignored(seconds):
    models = taught([seconds] * 3)
    models.record_transfer("a", "b", MB, seconds)
    assert data_of(models) == data_of(Models())


def test_tasks_without_data_or_measurable_time_are_modelled():
    machine = Machine(cpu=constant(0.0), gpu=constant(1e-3), compiles=0)
    machine.run(6, size=0)
    assert machine.run(10, size=0) == {"cpu": 10}
    assert restarted(machine.models).duration("gpu", work(8)) < 0.01


def test_each_device_gets_three_runs_and_unknown_ones_come_first():
    machine = Machine(cpu=constant(0.01), gpu=constant(0.001), other=constant(1.0))
    assert machine.run(3) == {"cpu": 1, "gpu": 1, "other": 1}
    assert machine.run(6) == {"cpu": 2, "gpu": 2, "other": 2}
    assert machine.run(10) == {"gpu": 10}
    assert machine.trials == 9


def test_asking_for_trials_changes_nothing():
    asked, plain = (Machine(cpu=constant(0.01), gpu=constant(0.001)) for _ in range(2))
    for _ in range(100):
        for size in (MB, MB, GB):
            asked.models.trials([("cpu", work(size)), ("gpu", work(size))])
        assert asked.place(MB) == plain.place(MB)
    assert data_of(asked.models) == data_of(plain.models)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("quick", [2e-5, 1e-3, 0.02, 5.0])
def test_the_better_side_gets_nearly_all_tasks_and_all_the_first_in_a_new_process(seed, quick):
    laws = {"cpu": constant(10 * quick), "gpu": constant(quick)}
    machine = Machine(seed, **laws)
    machine.run(6)
    assert machine.run(200)["gpu"] >= 196
    again = Machine(seed, restarted(machine.models), **laws)
    assert again.run(40) == {"gpu": 40}
    assert again.trials == 0


@pytest.mark.parametrize("slowdown", [2, 10, 100, 1000])
def test_retries_take_a_small_share_of_a_long_run(slowdown):
    machine = Machine(cpu=constant(0.01), gpu=constant(0.01 * slowdown))
    machine.run(6)
    machine.seconds = 0.0
    machine.run(5000)
    assert machine.seconds < 1.1 * 5000 * 0.01


def test_identical_devices_share_a_model_and_one_retry():
    machine = Machine(cpu=constant(0.001), gpu=constant(0.01))
    machine.run(6)
    candidates = [(device, work(MB)) for device in ("gpu", "gpu", "cpu")]
    chosen = []
    for _ in range(40):
        chosen.append((machine.models.trials(candidates) or [2])[0])
        machine.models.note_placement(candidates, chosen[-1])
    assert Counter(chosen) == {2: 39, 0: 1}


def test_a_quicker_device_that_loses_to_transfers_is_not_retried():
    machine = Machine(cpu=constant(0.002), gpu=constant(0.001))
    machine.run(6)
    candidates = [("cpu", work(MB)), ("gpu", work(MB))]
    for _ in range(100):
        machine.models.note_placement(candidates, 0)
        assert machine.models.trials(candidates) == []


@pytest.mark.parametrize(("factor", "within"), [(0.01, 3), (0.3, 3), (1.5, 3), (10, 3), (100, 7)])
def test_drift_is_noticed_within_a_few_samples(factor, within):
    models = taught([0.01] * 1000 + [0.01 * factor] * within)
    assert models.duration("gpu", work(MB)) == pytest.approx(0.01 * factor)


def test_one_early_exit_does_not_make_the_other_runs_look_like_stalls():
    assert taught([0.01] * 9 + [1e-6, 0.01]).duration("gpu", work(MB)) == 0.01


@pytest.mark.parametrize("seed", SEEDS)
def test_work_follows_a_device_that_slows_down_and_recovers(seed):
    machine = Machine(seed, cpu=constant(0.003), gpu=constant(0.001))
    machine.run(2000)
    machine.laws["gpu"] = constant(0.01)
    assert machine.run(10)["gpu"] <= 4
    machine.laws["gpu"] = constant(0.001)
    machine.run(15)
    assert machine.run(100)["gpu"] >= 98


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("quick", [1e-4, 1e-2, 1.0])
@pytest.mark.parametrize(
    ("stalls", "lost"), [([1, 1, 1, 500] * 5, 3), ([500] * 6, 3), ([500] * 7, 20), ([500] * 8, 70)]
)
def test_stalls_in_the_steady_state_do_not_cost_a_device_its_work(seed, quick, stalls, lost):
    machine = Machine(seed, cpu=constant(10 * quick), gpu=constant(quick))
    machine.run(100)
    machine.stalls["gpu"] = list(stalls)
    assert machine.run(200)["cpu"] <= lost


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("quick", "stalls", "lost"),
    [
        (1e-2, [300, 300, 1], 3),
        (1e-2, [1, 300, 1], 3),
        (1e-2, [1, 300, 300], 3),
        (3e-4, [300] * 3, 20),
        (3e-4, [300] * 4, 70),
        (1e-2, [200] * 3, 250),
    ],
)
def test_stalls_during_calibration_do_not_cost_a_device_its_work(seed, quick, stalls, lost):
    machine = Machine(seed, compiles=0, cpu=constant(10 * quick), gpu=constant(quick))
    machine.stalls["gpu"] = list(stalls)
    machine.run(6)
    assert machine.run(lost + 100)["gpu"] >= 100


def test_a_wrong_stored_model_is_mended_though_the_retry_pays_for_compilation():
    machine = Machine(cpu=constant(0.003), gpu=constant(0.01))
    machine.run(6)
    again = Machine(models=restarted(machine.models), cpu=constant(0.003), gpu=constant(0.001))
    again.run(22)
    assert again.run(10) == {"gpu": 10}


def test_scripts_that_run_one_long_task_each_settle_on_the_better_device():
    models, placed = Models(), []
    for _ in range(6):
        machine = Machine(models=restarted(models), cpu=constant(100), gpu=constant(10))
        placed.append(machine.place(MB))
        models = machine.models
    assert placed == ["cpu"] + ["gpu"] * 5


LAWS = {
    "linear": lambda size: size / 2e9,
    "launch and linear": lambda size: 100e-6 + size / 5e9,
    "cubic in the side": lambda size: size**1.5 / 1e12,
    "slow to start": lambda size: 0.005 + size / 1e9,
}


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
@pytest.mark.parametrize("size", [20 * KB, 200 * KB, 3 * MB, 40 * MB, GB])
def test_unseen_sizes_are_predicted_between_and_beyond_those_seen(law, size):
    models = learned(law, [64 * KB, MB, 16 * MB, 64 * MB])
    assert models.duration("gpu", work(size)) == pytest.approx(law(size), rel=0.1, abs=5e-6)


def test_one_other_size_is_enough_for_a_prediction():
    models = learned(LAWS["linear"], [16 * MB])
    for size in (MB, GB):
        assert models.duration("gpu", work(size)) == pytest.approx(size / 2e9, rel=0.1)


@pytest.mark.parametrize("sizes", [[64], [64, KB]])
def test_a_launch_cost_is_not_multiplied_by_the_size(sizes):
    law = LAWS["launch and linear"]
    assert law(GB) / 4 < learned(law, sizes).duration("gpu", work(GB)) < law(GB) * 4


def test_footprints_of_one_size_keep_their_own_durations():
    models = Models()
    for _ in range(3):
        models.record_duration("gpu", work(MB, footprint="wide"), 0.001)
        models.record_duration("gpu", work(MB, footprint="tall"), 0.02)
    assert models.duration("gpu", work(MB, footprint="wide")) == 0.001
    assert models.duration("gpu", work(MB, footprint="tall")) == 0.02


def test_a_size_between_measured_ones_needs_no_trial_but_a_far_one_does():
    machine = Machine(cpu=lambda size: size / 1e9, gpu=lambda size: size / 5e9)
    machine.run(6, MB)
    machine.run(6, 16 * MB)
    machine.trials = 0
    assert machine.run_each([4 * MB, 4 * MB, 4 * MB, 7 * MB, 20 * MB]) == {"gpu": 5}
    assert machine.trials == 0
    assert machine.run(6, GB)["cpu"] > 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("repeats", [1, 2])
def test_footprints_that_come_once_or_twice_still_yield_a_regression(seed, repeats):
    laws = {"cpu": lambda size: size / 1e8, "gpu": lambda size: size / 1e9}
    machine = Machine(seed, **laws)
    sizes = [size for size in machine.ragged(220 // repeats) for _ in range(repeats)]
    machine.run_each(sizes[:20])
    machine.stalls["gpu"] = [1] * 50 + [400] * 4
    assert machine.run_each(sizes[20:])["gpu"] >= 190
    assert machine.models.duration("gpu", work(2 * MB)) == pytest.approx(2 * MB / 1e9, rel=0.3)
    again = Machine(seed, restarted(machine.models), **laws)
    assert again.run_each(machine.ragged(10)) == {"gpu": 10}


@pytest.mark.parametrize("seed", SEEDS)
def test_ragged_work_returns_to_a_device_whose_calibration_stalled(seed):
    machine = Machine(seed, cpu=lambda size: size / 1e9, gpu=lambda size: size / 1e10)
    machine.stalls["gpu"] = [300] * 4
    machine.run_each(machine.ragged(100, MB, MB + 200 * KB))
    assert machine.run_each(machine.ragged(100, MB, MB + 200 * KB))["gpu"] >= 97


@pytest.mark.parametrize("seed", SEEDS)
def test_compiling_for_each_launch_shape_does_not_cost_a_device_its_work(seed):
    machine = Machine(seed, recompiles=["gpu"], cpu=constant(0.01), gpu=constant(0.001))
    tiles = [MB + KB * edge for edge in range(5)]
    machine.run_each(tiles * 4)
    assert machine.run_each(tiles * 20)["gpu"] >= 95


@pytest.mark.parametrize("stalled", [KB, MB, 4 * MB])
def test_a_stall_at_one_size_does_not_bend_the_regression(stalled):
    models = learned(LAWS["linear"], [64 * KB, 2 * MB])
    for _ in range(2):
        models.record_duration("gpu", work(stalled), 300 * stalled / 2e9)
    for size in (2 * KB, 900 * KB, 16 * MB):
        assert models.duration("gpu", work(size)) == pytest.approx(size / 2e9, rel=0.2)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("exponent", [1, 1.5])
@pytest.mark.parametrize("small", [[64 * KB] * 4, [64 * KB] * 6, [16 * KB] * 6 + [64 * KB] * 6])
def test_no_huge_task_goes_to_a_device_that_small_ones_showed_to_be_hopeless(seed, exponent, small):
    def quick(size):
        return 5e-5 * (size / (64 * KB)) ** exponent

    laws = {"slow": lambda size: 100 * quick(size), "quick": quick}
    machine = Machine(seed, **laws)
    machine.run_each(small)
    again = Machine(seed, restarted(machine.models), **laws)
    for each in (machine, again):
        assert each.run(100, 256 * MB) == {"quick": 100}
        # A scheduler must not take it for a way round a queue either.
        assert each.models.duration("slow", work(256 * MB)) > 20 * quick(256 * MB)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("launch", [5e-6, 50e-6, 200e-6])
@pytest.mark.parametrize("tiny", [[64], [64, 256], [64, KB, 4 * KB]])
def test_a_device_that_is_only_slow_to_launch_is_tried_on_a_huge_task(seed, launch, tiny):
    machine = Machine(seed, cpu=lambda n: 1e-6 + n / 5e9, gpu=lambda n: launch + n / 5e11)
    for size in tiny:
        machine.run(20, size)
    machine.run(6, GB)
    assert machine.run(10, GB) == {"gpu": 10}


def test_a_small_task_that_only_compiled_does_not_rule_out_a_huge_one():
    machine = Machine(recompiles=["gpu"], cpu=lambda n: n / 1e9, gpu=lambda n: n / 1e10)
    machine.run_each([KB, KB, 2 * KB, 2 * KB])
    machine.run(6, GB)
    assert machine.run(10, GB) == {"gpu": 10}


def test_an_unmeasured_link_costs_more_for_more_bytes():
    models = Models()
    assert 1e-6 < models.transfer("a", "b", 8) < 1e-3
    assert 0.01 < models.transfer("a", "b", GB) < 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("latency", "bandwidth"), [(8e-6, 25e9), (200e-6, 3e9), (5e-3, 1e8)])
def test_a_link_is_fitted_from_mixed_transfers_with_stalls(seed, latency, bandwidth):
    models, rng = Models(), random.Random(seed)
    for _ in range(200):
        nbytes = int(2 ** rng.uniform(3, 28))
        noise = rng.lognormvariate(0, 0.1) * (300 if rng.random() < 0.05 else 1)
        models.record_transfer("a", "b", nbytes, (latency + nbytes / bandwidth) * noise)
    for each in (models, restarted(models)):
        for nbytes in (8, 100 * KB, 4 * MB, GB):
            truth = latency + nbytes / bandwidth
            assert each.transfer("a", "b", nbytes) == pytest.approx(truth, rel=0.2)
    assert models.transfer("b", "a", MB) == Models().transfer("b", "a", MB)


@pytest.mark.parametrize("nbytes", [0, 8, 100 * KB, 64 * MB])
@pytest.mark.parametrize("factor", [0.2, 5])
def test_a_link_that_carries_one_size_predicts_it_and_follows_drift(nbytes, factor):
    models, seconds = Models(), 20e-6 + nbytes / 1e9
    for count, truth in ((100, seconds), (6, seconds * factor)):
        for _ in range(count):
            models.record_transfer("a", "b", nbytes, truth)
        assert models.transfer("a", "b", nbytes) == pytest.approx(truth)


def test_small_transfers_neither_pass_for_a_bandwidth_nor_push_it_out():
    models = Models()
    for nbytes in [8, 800] * 500:
        models.record_transfer("a", "b", nbytes, 1e-4)
    assert models.transfer("a", "b", GB) < 1
    for nbytes in [GB] + [8, 800] * 500:
        models.record_transfer("a", "b", nbytes, 1e-4 + nbytes / 1e8)
    assert models.transfer("a", "b", GB // 2) == pytest.approx(GB / 2e8, rel=0.01)


def test_plain_data_keeps_what_is_portable_and_is_a_fixed_point():
    models = taught([1.0, 0.5, 0.5])
    for _ in range(3):
        models.record_duration("gpu", work(MB, "~local"), 0.1)
    models.record_transfer("a", "b", MB, 0.01)
    copy = restarted(models)
    assert copy.duration("gpu", work(MB)) == 0.5
    assert copy.transfer("a", "b", MB) == pytest.approx(0.01)
    assert copy.duration("gpu", work(MB, "~local")) is None
    assert data_of(copy) == data_of(models)


@pytest.mark.parametrize("new", [lambda i: work(2 * MB + i), lambda i: work(MB, f"edit {i}")])
def test_memory_stays_bounded_and_keeps_what_is_in_use(new):
    models, used = taught([1.0, 0.5, 0.5]), []
    tracemalloc.start()
    try:
        for start in (0, 2000):
            for i in range(start, start + 2000):
                models.record_duration("gpu", new(i), 0.001)
                models.note_placement([("cpu", work(MB)), ("gpu", work(MB))], 0)
                models.record_duration("cpu", work(MB), 0.1)
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[1] < 1.25 * used[0]
    assert models.duration("gpu", work(MB)) == 0.5


@pytest.mark.parametrize("seed", SEEDS)
def test_any_timings_give_usable_estimates_and_data_that_loads(seed):
    models, rng = Models(), random.Random(seed)
    sizes = [0, 1, np.int64(8), *(int(2 ** rng.uniform(0, 40)) for _ in range(20))]
    for step in range(600):
        size, seconds = rng.choice(sizes), rng.choice([0.0, 0.01, 10 ** rng.uniform(-10, 5)])
        task = work(size, footprint=rng.choice("abc"))
        candidates = [("cpu", task), ("gpu", task), ("gpu", task)]
        trials = models.trials(candidates)
        for index, candidate in enumerate(candidates):
            duration = models.duration(*candidate)
            assert index in trials if duration is None else 0 <= duration < math.inf
        assert 0 <= models.transfer("a", "b", size) < math.inf
        chosen = rng.randrange(3)
        models.note_placement(candidates, chosen)
        models.record_duration(*candidates[chosen], seconds)
        models.record_transfer("a", "b", size, seconds)
        if step % 100 == 5:
            models = restarted(models)


def test_a_links_latency_is_that_of_its_small_transfers():
    models = Models()
    for nbytes, seconds in [(8 * KB, 2e-5), (MB, 6e-4), (4 * MB, 7e-4), (GB, 0.05)]:
        models.record_transfer("a", "b", nbytes, seconds)
    assert models.transfer("a", "b", 8) < 3e-5

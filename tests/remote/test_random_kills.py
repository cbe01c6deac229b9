"""Random programs run while workers are killed, retire and join, and a dashboard looks on.

For a long run: `pytest tests/remote/test_random_kills.py --programs 1000 --timeout 0 -s`.
"""

import contextlib
import random
import time
from collections import Counter
from functools import partial

import numpy as np

import workbench as wb
from tests.remote.herd import Herd, until
from tests.simulation.checks import assert_possible
from tests.test_sequential_equivalence import LIMITS, SCHEDULERS, Program, all_variants, codelets  # noqa: F401
from workbench.execution.recovery import checkpoints

P, TILES, STEPS = 1_000_003, 6, 80


def make_codelets():
    def mix(k: int, a: wb.R, out: wb.RW):
        out *= 3
        time.sleep(0.002)
        out += a.sum() % P + k
        out %= P

    def fill(k: int, a: wb.R, out: wb.W):
        out[...] = a.sum() % P + k

    def swap(k: int, a: wb.RW, out: wb.RW):
        a[:], out[:] = (out + k) % P, a.copy()

    def bump(k: int, a: wb.R, out: wb.Commute):
        out += a.sum() % P + k
        out %= P

    def tally(k: int, a: wb.R, out: wb.Reduce):
        out += a.sum() % 1000

    return [(f, wb.codelet(f, target="python")) for f in (mix, mix, fill, swap, bump, tally)]


class Trial:
    def __init__(self, seed, herd, runtime):
        self.random = chance = random.Random(seed)
        self.herd, self.runtime, self.seen = herd, runtime, Counter()
        # The larger tiles go in several parts.
        self.tile = chance.choice([16, 16, 300_000])
        self.oracle = np.arange(TILES * self.tile)
        self.data, self.codelets = wb.register(self.oracle.copy(), name="data"), make_codelets()

    def step(self):
        choice = self.random.random()
        if choice < 0.08:
            self.check(self.tiles(1)[0])
        elif choice < 0.11:
            self.disturb()
        else:
            self.submit()

    def tiles(self, count):
        chosen = self.random.sample(range(TILES), count)
        return [slice(i * self.tile, (i + 1) * self.tile) for i in chosen]

    def submit(self):
        chance, (first, second) = self.random, self.tiles(2)
        function, codelet = chance.choice(self.codelets)
        if codelet.name != "swap" and chance.random() < 0.5:
            first = slice(first.start, first.start + 4)
        on, k = chance.choice([None, "remote", "remote", "remote"]), chance.randrange(P)
        codelet.options(on=on)(k, self.data[first], self.data[second])
        function(k, self.oracle[first], self.oracle[second])

    def check(self, part):
        np.testing.assert_array_equal(self.data[part].read(), self.oracle[part])
        self.seen["right"] += 1

    def disturb(self):
        herd, chance = self.herd, self.random
        leavers = chance.sample(herd.workers(), chance.choice([1, 2]))
        for newcomer in [herd.add_worker() for _ in leavers]:
            until(partial(self.has_joined, newcomer))
        for _ in range(10):
            self.submit()
        for leaver in leavers:
            time.sleep(chance.random() * 0.02)
            if chance.random() < 0.25:
                herd.client.retire_workers([leaver])
                self.seen["retired"] += 1
            else:
                self.seen["killed"] += 1
            herd.kill(leaver)

    def has_joined(self, address):
        return address in {each.address for _, each in self.runtime._executor.machine.present()}


def test_every_value_is_right(tmp_path, request, monkeypatch):
    seen, rounds = Counter(), request.config.getoption("--programs") // 18
    with contextlib.closing(Herd(tmp_path)) as herd:
        herd.top_up(2)
        for seed in range(rounds):
            limit = [None, 12 * 2**20][seed % 2]
            monkeypatch.setattr(checkpoints, "LINEAGE_BYTES", [2**25, 0, 2**14][seed % 3])
            runtime = wb.Runtime(cpus=1, devices=[], remote=herd.client, memory_limit=limit)
            trial, dashboard = Trial(seed, herd, runtime), wb.dashboard()
            with contextlib.closing(dashboard), wb.record() as run:
                for step in range(STEPS):
                    trial.step()
                    if step % 20 == 0:
                        dashboard.refresh()
                        assert not dashboard.problem and runtime.statistics().nodes
            for part in trial.tiles(TILES):
                trial.check(part)
            runtime.close()
            run.save(tmp_path / "run.wbrun")
            assert wb.load(tmp_path / "run.wbrun").explain()
            assert_possible(run.simulate(), run)
            seen += trial.seen
            herd.top_up(2)
    print(dict(seen))
    assert seen["killed"] and seen["right"]


def test_nor_do_kills_disturb_graphs_layouts_and_failures(
    tmp_path,
    request,
    monkeypatch,
    all_variants,  # noqa: F811
):
    count = max(request.config.getoption("--programs") // 100, 1)  # Each takes seconds.
    monkeypatch.setattr(checkpoints, "LOOKING_SECONDS", 0.01)
    first = request.config.getoption("--first-seed")
    with contextlib.closing(Herd(tmp_path)) as herd:
        for seed in range(first, first + count):
            print("seed", seed)
            herd.top_up(3)
            chance = random.Random(seed)
            monkeypatch.setattr(checkpoints, "LINEAGE_BYTES", chance.choice([2**25, 2**13]))
            limit = chance.choice([None, None, LIMITS[0]])
            with wb.Runtime(
                cpus=1,
                devices=[],
                remote=herd.client,
                scheduler=SCHEDULERS[seed % len(SCHEDULERS)],
                memory_limit=dict.fromkeys(["remote", "host"][: chance.choice([1, 2])], limit),
            ) as runtime:
                program = Program(seed, all_variants, ["remote"] * 3, limit)
                moments = [chance.randrange(20, 150)] * 2
                moments[1] += chance.choice([0, 1, 20])
                for step in range(170):
                    for _ in range(moments.count(step)):
                        herd.kill(chance.choice(herd.workers()))
                    program.step()
                program.check_outcomes()
            program.check_after_closing(runtime.statistics())

"""Random programs run while workers are killed, retire and join, and a dashboard looks on.

For a long run: `pytest tests/remote/test_random_kills.py --programs 1000 --timeout 0 -s`.
"""

import contextlib
import random
import time
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from tests.remote.herd import Herd, until
from tests.simulation.checks import assert_possible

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
    def __init__(self, seed, herd, runtime, keep):
        self.random = chance = random.Random(seed)
        self.herd, self.runtime, self.keep, self.seen = herd, runtime, keep, Counter()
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
        try:
            values = self.data[part].read()
        except wb.TaskError as error:
            assert not self.keep and "only valid copy" in str(error)
            self.seen["errors"] += 1
            with self.data[part].acquire(wb.W) as view:
                view[...] = self.oracle[part]
        else:
            np.testing.assert_array_equal(values, self.oracle[part])
            self.seen["right"] += 1

    def disturb(self):
        herd, chance = self.herd, self.random
        leaver = chance.choice(herd.workers())
        newcomer = herd.add_worker()
        connections = self.runtime._cluster.connections
        until(lambda: newcomer in connections and connections[newcomer].name in self.present())
        for _ in range(10):
            self.submit()
        time.sleep(chance.random() * 0.02)
        if chance.random() < 0.25:
            herd.client.retire_workers([leaver])
            self.seen["retired"] += 1
        else:
            self.seen["killed"] += 1
        herd.kill(leaver)

    def present(self):
        return {device.name for _, device in self.runtime._executor.machine.present()}


@pytest.mark.parametrize("keep", [False, True], ids=["plain", "keep_host_copy"])
def test_every_value_is_right_or_is_said_to_be_lost(tmp_path, request, keep):
    seen, rounds = Counter(), request.config.getoption("--programs") // 18
    tolerated = [] if keep else [wb.TaskError]
    with contextlib.closing(Herd(tmp_path)) as herd:
        herd.top_up(2)
        for seed in range(rounds):
            limit = [None, 12 * 2**20][seed % 2]
            settings = {"remote": herd.client, "memory_limit": limit, "keep_host_copy": keep}
            runtime = wb.Runtime(cpus=1, devices=[], **settings)
            trial, dashboard = Trial(seed, herd, runtime, keep), wb.dashboard()
            with contextlib.closing(dashboard), contextlib.suppress(*tolerated), wb.record() as run:
                for step in range(STEPS):
                    trial.step()
                    if step % 20 == 0:
                        dashboard.refresh()
                        assert not dashboard.problem and runtime.statistics().nodes
            for part in trial.tiles(TILES):
                trial.check(part)
            with contextlib.suppress(*tolerated):
                runtime.close()
            run.save(tmp_path / "run.wbrun")
            assert wb.load(tmp_path / "run.wbrun").explain()
            assert_possible(run.simulate(), run)
            seen += trial.seen
            herd.top_up(2)
    print(dict(seen))
    assert seen["killed"] and seen["right"]

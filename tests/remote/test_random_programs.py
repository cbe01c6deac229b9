"""The random programs of `test_sequential_equivalence`, on a cluster."""

import random

import pytest

import workbench as wb
from tests.test_sequential_equivalence import (  # noqa: F401
    LIMITS,
    SCHEDULERS,
    STEPS,
    Program,
    all_variants,
    codelets,
)


@pytest.mark.parametrize("kind", ["", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_random_programs_equal_running_them_in_order(client, kind, all_variants, request):  # noqa: F811
    devices = [kind] * (kind == "opencl")
    places = ["remote", "remote:0", "remote:1", *[f"remote/{kind}"] * bool(kind), *devices]
    outcomes, evictions, used = set(), 0, set()
    for seed in range(request.config.getoption("--programs") // 3):
        print("seed", seed)
        chance = random.Random(-seed)
        limit = [None, *LIMITS][seed % 3]
        with wb.Runtime(
            cpus=2,
            devices=devices,
            remote=client,
            scheduler=SCHEDULERS[seed % len(SCHEDULERS)],
            memory_limit=dict.fromkeys(
                ["remote", "opencl", "host"][: chance.choice([2, 3])], limit
            ),
            mode="step" if seed % 7 == 6 else None,
        ) as runtime:
            program = Program(1000 * len(kind) + seed, all_variants, places, limit)
            program.failure_rate = 0.05 * (seed % 4 == 1)
            for _ in range(STEPS):
                program.step()
            outcomes |= program.check_outcomes()
        statistics = runtime.statistics()
        program.check_after_closing(statistics)
        evictions += statistics.evictions
        used |= {worker.node for worker in statistics.workers.values() if worker.tasks}
    assert outcomes == {"done", "failed", "cancelled"}
    assert evictions
    assert {"remote:0", "remote:1"} <= used and any(f"/{kind}" in n for n in used) >= bool(kind)

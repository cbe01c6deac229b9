"""Random programs that are checked against NumPy as they are recorded, and then rerun."""

import random

import workbench as wb
from tests.test_sequential_equivalence import LIMITS, SCHEDULERS, Program, all_variants, codelets

__all__ = ["all_variants", "codelets"]


def test_a_stretch_of_any_program_gives_the_same_again(device, all_variants, reloaded, request):
    devices = [] if device == "cpu" else [device]
    for seed in range(request.config.getoption("--programs") // 9):
        print("seed", seed)
        chance = random.Random(-seed)
        limit = chance.choice([None, None, *LIMITS[:-1]])
        limits = dict.fromkeys(["cuda", "opencl", "host"][: chance.choice([2, 3])], limit)
        mode = "step" if seed % 4 == 3 else None
        with wb.Runtime(cpus=2, devices=devices, memory_limit=limits, mode=mode):
            program = Program(seed, all_variants, devices, limit)
            for _ in range(20):
                program.step()
            try:
                with wb.record(data=True) as run:
                    for _ in range(60):
                        program.step()
            except wb.TaskError:
                assert program.failure_rate
            program.check_outcomes()
            for part in program.roots:
                program.check(part)
        again = (reloaded(run) if seed % 2 else run).rerun(scheduler=chance.choice(SCHEDULERS))
        assert outcomes_of(again, all_variants) == outcomes_of(run, all_variants)


def outcomes_of(run, called):
    tasks = run.tasks[["codelet", "outcome"]].tolist()
    return [(name, end) for name, end in tasks if name in vars(called)]

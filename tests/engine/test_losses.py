"""GPUs that the engine feeds itself retire and are lost at random, with no copy on the host."""

import contextlib
import random
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from tests.devices.stand_ins.gpus import stand_in_gpus
from tests.devices.stand_ins.kernels import P
from workbench.errors import NodeLostError
from workbench.models.policies import POLICIES

GPUS, SIDE = 4, 6


@pytest.fixture
def stir(c_codelet):
    header = "stir(long k, const long* a, long* out, long a_size, long out_size)"
    body = f"if (i < out_size) out[i] = (2 * out[i] + a[i % a_size] + k) % {P};"
    return c_codelet("cuda", header, body, threads="out_size")


def play(seed, stir, *, loses):
    """Return how many elements of the results were right, and how many were lost."""
    print("seed", seed)
    chance = random.Random(seed)
    scale = 64 if seed % 4 == 3 else 1
    side, scheduler = SIDE * scale, list(POLICIES)[seed % len(POLICIES)]
    arrays = list(np.random.default_rng(seed).integers(0, P, (3, side, side)))
    starts = [[chance.randrange(SIDE) for _ in range(2)] for _ in range(8)]
    boxes = [tuple(slice(a * scale, (a + chance.randint(1, 4)) * scale) for a in s) for s in starts]
    limit = chance.choice([None, 2 * 8 * 16 * scale**2])
    runtime = wb.Runtime(
        cpus=1, devices=["cuda"], scheduler=scheduler, memory_limit={"cuda": limit}
    )
    handles, executor = [wb.register(array.copy()) for array in arrays], runtime._executor
    leaving, latches = chance.sample(range(GPUS), GPUS - 1), []
    for k in range(60):
        # The first array is only read.
        out = chance.choice([1, 2])
        a, (first, second) = chance.choice([0, 3 - out]), chance.choices(boxes, k=2)
        task = stir(k, handles[a][first], handles[out][second])
        values = arrays[out][second]
        values[...] = (2 * values + np.resize(arrays[a][first], values.shape) + k) % P
        if chance.random() < 0.1:
            handles[chance.randrange(3)][first].wont_use()
        if chance.random() < 0.1:
            with contextlib.suppress(wb.TaskError) if loses else contextlib.nullcontext():
                task.wait()
        if k % 15 == 14 and leaving:
            name = f"cuda:{leaving.pop()}"
            if loses:
                executor.lose_device(NodeLostError("It is lost.", [name]))
            latches.append(executor.retire_device(name))
    assert all(latch.wait(60) for latch in latches)
    np.testing.assert_array_equal(handles[0].read(), arrays[0])
    ends = Counter()
    for handle, array in zip(handles[1:], arrays[1:], strict=True):
        for row, column in np.ndindex(SIDE, SIDE):
            box = np.s_[row * scale : (row + 1) * scale, column * scale : (column + 1) * scale]
            try:
                np.testing.assert_array_equal(handle[box].read(), array[box])
                ends["right"] += 1
            except wb.TaskError as error:
                assert "was lost" in str(error)
                ends["lost"] += 1
    with contextlib.suppress(wb.TaskError) if loses else contextlib.nullcontext():
        runtime.close()
    assert not any(node.bytes_used for node in runtime.statistics().nodes.values())
    return ends


@pytest.mark.parametrize("loses", [False, True], ids=["retiring", "lost"])
def test_each_value_is_right_or_is_known_to_be_lost(stir, request, loses):
    ends = Counter()
    with stand_in_gpus(GPUS) as cuda:
        for seed in range(request.config.getoption("--programs") // 4):
            ends += play(seed, stir, loses=loses)
        if loses:  # Nothing can be freed on a GPU that is lost.
            cuda.blocks.clear()
    assert ends["right"] and bool(ends["lost"]) == loses

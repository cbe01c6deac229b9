"""Ctrl-C at any moment leaves the runtime usable, and its results right."""

import gc
import signal
import time

import numpy as np
import pytest
from llvmlite.binding import ffi
from numba.extending import overload

import workbench as wb

PROGRAM = """
    import random, signal
    @wb.codelet
    def add(y: wb.RW):
        y += 1
    add.add_variant("opencl", "__kernel void add(__global double* y) { y[get_global_id(0)] += 1; }")
    wb.Runtime(cpus=2, devices=["opencl"])
    y = wb.register(np.zeros((40, 40)))
    chance = random.Random(0)

    def plain():
        add(np.zeros((2, 2)))
    def regions():
        i, j = chance.randrange(40), chance.randrange(40)
        add(y[i:, j:])
        y[:i, :j].read()
    def acquire():
        add(y)
        with y.acquire(wb.RW) as array:
            array[...] = array

    for on in ("cpu", "opencl"):
        add.options(on=on)(y).wait()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(600):
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-3))
            for _ in range(50):
                ACTION()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt as error:
            kept = error  # As IPython does, which keeps every frame of it alive.
        wb.wait()
    before = y.read()
    for on in ("opencl", "cpu"):
        for tile in y.tiles(7):
            add.options(on=on)(tile)
    assert (y.unregister() == before + 2).all()
    wb.runtime().close()
    print("right")
"""


@pytest.mark.parametrize("action", ["plain", "regions", "acquire"])
def test_interrupts_at_random_moments(script, action):
    result = script(PROGRAM.replace("ACTION", action))
    assert result.stdout == "right\n", result.stderr


def test_an_interrupt_stops_the_compiler_between_its_passes(cpu):
    # Within one, it could leave numba unable to compile anything again.
    steps, unique = [], time.time_ns()

    @overload(signal.pause)
    def type_it():
        if not steps:
            steps.append("interrupted")
            signal.raise_signal(signal.SIGINT)
            steps.append("went on")
        return lambda: 1

    @wb.codelet
    def fill(y: wb.W):
        y[0] = signal.pause() + unique % 1

    with pytest.raises(KeyboardInterrupt):
        fill(np.zeros(1))
    fill(y := np.zeros(1))
    assert (steps, y[0]) == (["interrupted", "went on"], 1)


def test_llvm_is_called_only_while_interrupts_are_put_off(cpu):
    # Python code takes and releases its lock, and a lock left held stops the workers too.
    handlers, unique = set(), time.time_ns()

    @wb.codelet
    def fill(y: wb.W):
        y[0] = unique

    callbacks = (lambda: handlers.add(signal.getsignal(signal.SIGINT)), lambda: None)
    gc.collect()
    ffi.register_lock_callback(*callbacks)
    try:
        fill(np.zeros(1))
    finally:
        ffi.unregister_lock_callback(*callbacks)
    assert handlers
    assert signal.getsignal(signal.SIGINT) not in handlers

"""An index out of range in a `numba` variant fails its task, under default settings."""

import itertools

import numba
import numpy as np
import pytest

import workbench as wb


@wb.codelet
def axpy(a: float, x: wb.R, y: wb.RW):
    for i in range(y.size):
        y[i] += a * x[i]


def failure(codelet, *args):
    with pytest.raises(wb.TaskError) as caught:
        codelet(*args).wait()
    return caught.value


def test_a_short_input_is_an_index_error_at_its_line(cpu):
    error = failure(axpy, 2.0, np.ones(1000), np.zeros(1024))
    assert type(error.__cause__) is IndexError
    assert "Index 1000 is outside axis 0 of 'x', which has length 1000" in str(error)
    assert "y[i] += a * x[i]" in str(error)


def test_a_write_past_a_tile_leaves_its_neighbour_alone(cpu):
    array = np.zeros((4, 3))
    top, bottom = wb.register(array).tiles((2, 3))
    assert "Index 2 is outside axis 0 of 'y'" in str(failure(axpy, 1.0, np.ones((6, 3)), top))
    assert not bottom.read().any()


def indices(form, a, b, n, start, stop, step, x, y):
    if form == 0:
        for i in range(start, stop, step):
            y[0] += x[a * i + b]
    elif form == 1:
        for i in range(start, stop, step):
            y[0] += x[(i + b) % n] - 2 * x[b - i]
    elif form == 2:
        for i in range(start, stop, step):
            y[0] += x[min(max(i * a, b), n)]
    elif form == 3:
        k = b
        for i in range(start, stop, step):
            y[0] += x[k + i]
            k += a
    elif form == 4:
        for i in range(start, stop, step):
            y[0] += x[i]
            x = x[1:]
    elif form == 5:
        total = 0.0
        for i in range(-6 - abs(start), 7 + abs(stop) // 2):
            if i < -7 + min(b, 0) // 4:
                continue
            total = 2 * total + (x[i] if i < 7 else i)
            if i == 4 * a + start:
                break
        else:
            total += 0.5
        y[0] = total
    else:
        for i in range(start, stop, step):
            if i >= n:
                break
            y[0] += x[x.shape[0] - i * i]


def test_loops_raise_exactly_when_python_does(cpu):
    compiled = wb.codelet(indices, modes="x=R y=RW")
    x, rng, outcomes = 3.0 ** np.arange(7), np.random.default_rng(0), set()
    for form, _ in itertools.product(range(7), range(40)):
        a, b, start, stop = map(int, rng.integers([-2, -4, -8, -8], [3, 5, 9, 9]))
        args = (
            form,
            a,
            b,
            int(rng.choice([-9, -3, 2, 7, 8])),
            start,
            stop,
            int(rng.choice([-2, 1, 3])),
        )
        expected, y = np.zeros(1), np.zeros(1)
        try:
            indices(*args, x, expected)
        except IndexError:
            assert type(failure(compiled, *args, x, y).__cause__) is IndexError, args
            outcomes.add((form, "raises"))
        else:
            compiled(*args, x, y)
            assert y == expected, args
            outcomes.add((form, "works"))
    assert len(outcomes) == 14
    # The product wraps round to 0 at both ends of the range, and is far outside between them.
    assert type(failure(compiled, 0, 2**62, 0, 0, 0, 5, 1, x, y).__cause__) is IndexError


def test_what_numba_itself_leaves_unchecked_is_checked(cpu):
    @wb.codelet
    def touch(way: int, at: int, x: wb.R, y: wb.RW):
        if way == 0:
            y.flat[at] = x.flat[at]
        elif way == 1:
            y += x[:at]
        else:
            np.negative(x[:at], y)

    x, y = np.arange(4.0), np.zeros(4)
    for way, at in [(0, -1), (1, 4), (1, 1)]:
        touch(way, at, x, y)
    assert y.tolist() == [0, 1, 2, 6]
    assert "Index 4 is outside" in str(failure(touch, 0, 4, x, y))
    for way, line in [(1, "y += x[:at]"), (2, "np.negative")]:
        message = str(failure(touch, way, 3, x, y))
        assert "cannot be broadcast" in message and line in message


def test_checks_can_be_turned_off_for_a_variant_or_a_helper_but_not_in_debug_mode():
    def peek(x: wb.R, y: wb.RW):
        y[0] = x[x.size]

    tuned = numba.njit(boundscheck=False)(peek)

    def through_helper(x: wb.R, y: wb.RW):
        tuned(x, y)

    for codelet in (wb.codelet(peek, bounds_check=False), wb.codelet(through_helper)):
        with wb.Runtime(cpus=1, devices=[]):
            codelet(wb.register(np.arange(4.0))[:2], y := np.zeros(1))
            assert y == 2
    with wb.Runtime(cpus=1, devices=[], debug=True):
        assert "Index 2 is outside" in str(failure(codelet, np.ones(2), y))
    with pytest.raises(ValueError, match="bounds_check is for numba"):
        wb.codelet(peek, target="python", bounds_check=False)

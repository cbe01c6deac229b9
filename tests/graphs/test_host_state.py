"""Which `cupy` variants a CUDA graph may repeat without calling them."""

import itertools
import math
import types

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.graphs.host_state import may_vary

HELPERS = """
from numpy.random import poisson
from time import perf_counter
def twice(x): return 2 * x
def noise(): return np.random.normal()
class Clock:
    def now(self): return perf_counter()
"""


@pytest.mark.parametrize(
    ("expression", "varies"),
    [
        ("twice(np.sum(TABLE)) * math.sqrt(settings.rate) + np.float32(given)", False),
        ("cupy.random.poisson(100.0)", True),
        ("poisson(100.0)", True),
        ("noise()", True),
        ("rng.normal()", True),
        ("perf_counter()", True),
        ("Clock().now()", True),
        ("next(counter)", True),
        ("queue.pop()", True),
    ],
)
def test_code_with_a_state_on_the_host_is_called_at_each_launch(expression, varies):
    names = {"__name__": "users", "wb": wb, "np": np, "math": math, "TABLE": np.ones(3)}
    names |= {"rng": np.random.default_rng(), "counter": itertools.count(), "queue": [1, 2]}
    names |= {"settings": types.SimpleNamespace(rate=2.0)}
    exec(f"{HELPERS}\ndef k(given, y: wb.RW): y += {expression}", names)
    (variant,) = wb.codelet(names["k"], target="cupy")._caller.variants
    assert may_vary(variant, [1.0]) == varies
    assert may_vary(variant, [names["rng"]])

"""Random kernels mean on every device what the plain function means on NumPy's arrays.

`--kernels 200` makes a long run. Floats are small multiples of a quarter, so that all is exact up
to the last operation, and no rounding can decide a branch.
"""

import ast
import math
import random

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.source import Source

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES = [*INTEGERS, "bool_", "float32", "float64"]
LENGTH, RESULTS = 23, 20
INDICES = ["i", "i", "i - 1", "-i", "-1 - i", "(i + k) % n", "(i * 7 - 40) % n", "i // 2", "k"]
INDICES += ["min(i + 2, n - 1)", "i + 1 if i + 1 < n else 0", "a_uint8[i] % 5", "(0, 2, -3)[i % 3]"]
SMOOTH = ["{} / {}", "np.tanh({} + {})", "math.atan2({}, {})", "np.hypot({}, {})", "({}) ** 2 - {}"]


class Generator:
    """Each expression is tried in plain Python, and dropped if that raises or changes its type."""

    def __init__(self, seed):
        self.random, numbers = random.Random(seed), np.random.default_rng(seed)
        self.names = {"np": np, "math": math, "wb": wb, "k": 3, "w": -1.5, "n": LENGTH}
        for name in TYPES:
            values = numbers.integers(-12, 13, LENGTH)
            if name in INTEGERS:
                limits = np.iinfo(name)
                values = values.astype(name)
                values[numbers.integers(LENGTH, size=3)] = limits.min, limits.max, limits.max // 3
            self.names[f"a_{name}"] = (values / 4 if "float" in name else values).astype(name)

    def index(self):
        return self.random.choice(INDICES)

    def leaf(self, types):
        pick = self.random.choice
        weak = ["i", "k", "i - 11", "2", "7", "-3", "True"] + ["w", "0.5"] * ("float32" in types)
        return pick(weak) if self.random.random() < 0.3 else f"a_{pick(types)}[{self.index()}]"

    def text(self, depth, types):
        pick = self.random.choice
        if not depth:
            return self.leaf(types)
        a, b, c = (self.expression(self.random.randrange(depth), types) for _ in range(3))
        forms = [f"({a}) {op} ({b})" for op in ("+", "-", "*", "//", "%", "//", "%", "&", "|", "^")]
        forms += [f"({a}) {pick(['<', '<=', '>', '==', '!='])} ({b})", f"-({a})", f"~({a})"]
        forms += [f"({a}) {pick(['<<', '>>'])} ({b})", f"abs({a})", f"np.sign({a})", f"({a}) ** 3"]
        forms += [f"np.{pick(['minimum', 'maximum', 'fmax'])}({a}, {b})", f"max({a}, {b})"]
        forms += [f"({a}) if {c} else ({b})", f"({a}) and ({b})", f"({a}) or ({b})", f"not ({a})"]
        forms += [f"np.{pick(INTEGERS)}({a})", f"({a}) < ({b}) <= ({c})", f"round({a})"]
        return pick(forms)

    def values(self, text):
        code = compile(text, "<expression>", "eval")
        with np.errstate(all="ignore"):
            return [eval(code, self.names, {"i": i}) for i in range(LENGTH)]

    def expression(self, depth, types):
        while True:
            text = self.text(depth, types)
            try:
                values = self.values(text)
            except (ArithmeticError, TypeError, ValueError):
                continue
            is_exact = all(abs(float(v)) < 2**11 for v in values)
            kinds = set(map(type, values))
            if len(kinds) == 1 and self.is_steady(text, kinds.pop(), is_exact):
                return text

    def is_steady(self, text, kind, is_exact):
        """Where a branch is never taken, its type would still count in a translation."""
        if " if " in text or " and " in text or " or " in text or "max(" in text:
            text = text.replace("i + 1 if i + 1 < n else 0", "i")
            if not has_one_type(text, self.values):
                return False
        # NumPy leaves open what becomes of a float that is out of an integer's range.
        may_be_float = any(word in text for word in ("float", "w", "0.5", "uint64"))
        if may_be_float and ("np.int" in text or "np.uint" in text):
            return False
        return is_exact or issubclass(kind, np.integer)

    def kernel(self):
        lines = []
        for at in range(RESULTS):
            types = self.random.sample(TYPES, 3)
            text = self.expression(3, types)
            if self.random.random() < 0.2:
                text = self.random.choice(SMOOTH).format(f"np.float32({text})", "a_float32[i]")
            is_float = isinstance(self.values(text)[0], float | np.floating)
            target = f"reals[{at}, i]" if is_float else f"wholes[{at}, i]"
            lines.append(f"{target} = {text if is_float else f'np.int64({text})'}")
        arrays = "".join(f"a_{name}: wb.R, " for name in TYPES)
        head = f"def kernel({arrays}k, w, reals: wb.RW, wholes: wb.RW):\n    n = len(a_int8)\n"
        return head + "    for i in wb.parallel(n):\n" + "".join(f"        {e}\n" for e in lines)


def has_one_type(text, values):
    node = ast.parse(text, mode="eval").body
    choices = [node.body, node.orelse] if isinstance(node, ast.IfExp) else []
    choices += node.values if isinstance(node, ast.BoolOp) else []
    choices += node.args if isinstance(node, ast.Call) and ast.unparse(node.func) == "max" else []
    return len({type(values(ast.unparse(each))[0]) for each in choices}) <= 1


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--first-seed")
    metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("--kernels")))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_random_kernel_means_what_plain_python_means(device, seed):
    generator = Generator(seed)
    text, names = generator.kernel(), {"np": np, "math": math, "wb": wb}
    exec(compile(text, Source.named(f"kernel {seed}", text).filename, "exec"), names)
    given = [generator.names[f"a_{name}"] for name in TYPES] + [3, -1.5]
    expected, results = ([np.zeros((RESULTS, LENGTH), t) for t in "dl"] for _ in range(2))
    with np.errstate(all="ignore"):
        names["kernel"](*given, *expected)
    codelet = wb.codelet(names["kernel"])
    codelet.options(on=device)(*given, *results)
    assert "kernel" in codelet.source("cuda")
    for at, line in enumerate(text.splitlines()[3:]):
        np.testing.assert_allclose(results[0][at], expected[0][at], 1e-5, err_msg=line)
        np.testing.assert_array_equal(results[1][at], expected[1][at], err_msg=line)

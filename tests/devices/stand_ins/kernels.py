"""What the tests' CUDA kernels do, in NumPy. Each takes the indices of all its threads."""

import re

import numpy as np

P = 1_000_003
_TYPES = {"long": "i8", "int": "i4", "short": "i2", "char": "i1", "double": "f8", "float": "f4"}


def load(source, name):
    """Return a kernel's parameters, and a function of its threads and its arguments by name."""
    parameters = []
    # The built-in assignment is given bytes.
    types = _TYPES | {"Target": "u1", "Source": "u1", "Row": [("at", "i4", 9)]}
    for text in re.search(rf"\b{name}\s*\(([^)]*)\)", source)[1].split(","):
        *words, last = re.findall(r"\w+", text)
        parameters.append((last, types[words[-1]], "*" in text))
    function = globals()[name.removesuffix("__codelet")]

    def run(i, args):
        # A scalar that a handle stands for is read where it lies.
        args = {n.removesuffix("__at"): v[0] if n.endswith("__at") else v for n, v in args.items()}
        if function in (convert, merge, assign):
            args["source"] = source
        function(i, **args)

    return parameters, run


def trial(i, y):
    y[0] = 42


def peek(i, x, y, **strides):
    y[0] += x[0]


def poke(i, at, y):
    y[at] += 1


def step(i, a, y, y_size):
    i = i[:y_size]
    y[i] = (2 * y[i] + a) % P


def refuse(i, y, failed):
    failed[0] |= y[0] < 0


def add_or_fail(i, a, y, **verdict):
    for failed in verdict.values():
        failed[0] |= y[0] < 0
    y[0] += a


def scalars(i, a, b, c, d, e, y):
    y[0] += int(a) + int(b) + int(c) + float(d) + e


def last(i, row, by, y):
    y[0] += row["at"][8] * by


def mix(i, k, a, b, out, a_size, b_size, out_size):
    i = i[:out_size]
    out[i] = (3 * out[i] + a[i % a_size] + 5 * b[i % b_size] + k) % P


def blend(i, k, a, b, out, a_size, b_size, out_size, a_stride0, a_shape1, out_stride0, out_shape1):
    i = i[:out_size]
    at = i // out_shape1 * out_stride0 + i % out_shape1
    x = a[i % a_size // a_shape1 * a_stride0 + i % a_shape1]
    out[at] = (3 * out[at] + x + 5 * b[i % b_size] + k) % P


def count(i, x, x_stride0):
    x[i[:12] // 4 * x_stride0 + i[:12] % 4] += i[:12]


def fill(i, k, a, out, a_size, out_size):
    i = i[:out_size]
    out[i] = (a[i % a_size] + 7 * i + k) % P


def bump(i, k, a, out, a_size, out_size):
    i = i[:out_size]
    out[i] = (out[i] + a[i % a_size] + k) % P


def tally(i, a, out, a_size, out_size):
    i = i[:out_size]
    out[i] += a[i % a_size] % 1000


def stir(i, k, a, out, a_size, out_size):
    i = i[:out_size]
    out[i] = (2 * out[i] + a[i % a_size] + k) % P


def swirl(i, k, p_u, p_v, p_size):
    i = i[:p_size]
    p_u[i] = (3 * p_u[i] + p_v[i] + k) % P
    p_v[i] += 1


def narrow(i, a, b, b_size):
    b[i[:b_size]] = a[i[:b_size]]


widen = narrow


def start(i, x, identity, x_size):
    x[i[:x_size]] = identity


def merge(i, x, other, x_size, source):
    i = i[:x_size]
    a, b = x[i], other[i]
    x[i] = a + b if "a + b" in source else a.clip(max=b) if "a < b" in source else a.clip(min=b)


def convert(i, whole, count, source, **parts):
    for move in re.findall(r"for \(int k.*", source):
        part = parts[re.search(r"part\d+", move)[0]]
        length = int(re.search(r"k < (\d+)", move)[1]) * part.itemsize
        size, offset = map(int, re.search(r"whole \+ i \* (\d+) \+ (\d+)", move).groups())
        inside = whole[: count * size].reshape(count, size)[:, offset : offset + length]
        outside = part.view("u1")[: count * length].reshape(count, length)
        target, values = (outside, inside) if "k++) part" in move else (inside, outside)
        target[...] = values


def assign(i, source, boundary, target_size, **given):
    """It casts nothing."""
    part, count = re.search(r"(\w+) part\[(\d+)\]; } Target;\ntypedef Target", source).groups()
    size, i = np.dtype(_TYPES[part]).itemsize * int(count), np.arange(target_size)

    def all_of(prefix):
        return [value for name, value in given.items() if re.fullmatch(rf"{prefix}\d+", name)]

    def elements(name, indices):
        strides = [*all_of(f"{name}_stride")[: len(indices) - 1], 1]
        at = sum((a * b for a, b in zip(indices, strides, strict=False)), 0 * i)
        return given[name][: given[name].size // size * size].view(f"V{size}"), at

    ours = np.unravel_index(i, shape) if (shape := all_of("target_shape")) else ()
    sources, theirs, chosen = all_of("source"), [], 0 * i - (not all_of("source"))
    for axis in sorted(map(int, re.findall(r"long j(\d+) =", source))):
        start, n, first, second = (
            given[f"{w}{axis}"] for w in ("start", "length", "first", "second")
        )
        margin, mode = (
            abs(start) + ours[axis].max() + 1,
            ["edge", "wrap", "reflect", "constant"][boundary],
        )
        found = (np.pad(np.arange(n) + 1, margin, mode) - 1)[margin + start + ours[axis]]
        chosen = np.where(found < 0, -1, 2 * chosen + (found >= second) if second < n else chosen)
        theirs.append(found - np.where(found >= second, second, first))
    target, at = elements("target", ours)
    if words := all_of("value"):
        target[at[chosen < 0]] = np.array(words, "i8").view("u1")[:size].view(target.dtype)
    for number in range(len(sources)):
        values, places = elements(f"source{number}", theirs)
        target[at[chosen == number]] = values[places[chosen == number]]

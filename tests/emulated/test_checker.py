"""The checker of `cuda:cpu`: bugs that it must find, and correct kernels that it must pass."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.emulated.examples import BLOCK, EXAMPLES, PRELUDE, N, X, source
from workbench.devices.emulated import launching

pytestmark = pytest.mark.usefixtures("emulated")

# The line that fails ends with `//!`, and the other one that is named with `//?`.
BUGS = {
    "one past the end": (
        "y[i] = x[i + 1]; //!",
        r"IndexError: .*thread 63 of block 3 reads x\[256\], but x has 256 elements",
    ),
    "one before the start": ("y[i - 1] = 1; //!", r"thread 0 of block 0 writes y\[-1\]"),
    "far away": ("y[i + (1L << 40)] = 1; //!", r"writes y\[1099511627776\]"),
    "an atomic out of bounds": ("atomicAdd(y + 200 + t, 1); //!", r"thread 56 .* updates y\[256\]"),
    "a shared array that is too small": (
        "__shared__ int s[4][8];\ns[t / 8][t % 8] = 1; //!",
        r"thread 32 of block 0 writes s\[4\]\[0\], but s has 4 by 8 elements",
    ),
    "too little dynamic shared memory": (
        "extern __shared__ double s[];\ns[t] = 1; //!",
        r"thread 32 .* s\[32\], but s has 32 elements. Its size is what `shared` gives",
    ),
    "a thread's own array": (
        "int own[4] = {};\nown[t] = 1; //!\ny[i] = own[1];",
        r"thread 4 of block 0 writes own\[4\], but own has 4 elements",
    ),
    "a pointer to either of two arrays": (
        "const int* p = t % 2 ? x : y;\nif (i == 255) y[0] = p[i + 1]; //!",
        r"thread 63 of block 3 reads x\[256\]",
    ),
    "a pointer to either of its own": (
        "int a[2] = {}, b[2] = {}, *p = t % 2 ? a : b;\ny[i] = p[t]; //!",
        "thread 2 of block 0 reads the address .* in none of its arrays",
    ),
    "a field of a vector": ("y[i] = ((int2*)x)[i].y; //!", r"x\[128\], but x has 128 elements"),
    "a constant index": ("int own[4] = {};\ny[i] = own[4]; //!", r"reads own\[4\], but own has 4"),
    "a null pointer": ("int* p = (int*)(long)y[i];\n*p = 1; //!", "writes the address 0x0"),
    "no barrier before reading": (
        "__shared__ int s[64];\ns[t] = x[i]; //!\ny[i] = s[63 - t]; //?",
        r"on shared memory: thread 32 of block 0 writes s\[32\], and thread 31 of block 0 reads",
    ),
    "no barrier before writing again": (
        """__shared__ int s[64];
        for (int k = 0; k < 2; k++) {
            s[t] = x[i] + k; //?
            __syncthreads();
            y[i] += s[(t + 63) % 64]; //!
        }""",
        r"race on shared memory: thread 1 of block 0 reads s\[0\], and thread 0 of block 0 writes",
    ),
    "a warp's lockstep": (
        """__shared__ volatile int s[64]; s[t] = x[i]; __syncthreads();
        if (t < 16) { s[t] += s[t + 16]; s[t] += s[t + 8]; } //!?""",
        r"race on shared memory: thread 8 .* Put __syncwarp\(\)",
    ),
    "a warp's barrier between warps": (
        "__shared__ int s[64];\ns[t] = x[i]; //?\n__syncwarp();\ny[i] = s[t ^ 32]; //!",
        r"thread 0 of block 0 reads s\[32\], and thread 32 of block 0 writes",
    ),
    "reading a counter too soon": (
        """__shared__ int s; if (t == 0) s = 0; __syncthreads();
        atomicAdd(&s, 1); //!
        y[i] = s; //?""",
        "thread 1 of block 0 atomically updates s, and thread 0 of block 0 reads",
    ),
    "a reader in another warp, and then more in its own": (
        """__shared__ int s; if (t == 0) s = 1; __syncthreads();
        y[i] = s; __syncwarp(); //?
        if (t < 32) y[i] += s;
        __syncwarp(); if (t == 0) s = 2; //!""",
        "thread 0 of block 0 writes s, and thread 32 of block 0 reads",
    ),
    "a sum that the kernel itself clears": (
        "if (i == 0) y[0] = 0; //?\n__syncthreads();\natomicAdd(y, 1); //!",
        r"thread 0 of block 1 atomically updates y\[0\], and thread 0 of block 0 writes",
    ),
    "the last thread reads a counter too soon": (
        """__shared__ float s; if (t == 0) s = 0; __syncthreads();
        atomicAdd(&s, 1); //?
        if (t == 63) y[i] = s; //!""",
        "thread 63 of block 0 reads s, and thread 32 of block 0 atomically updates",
    ),
    "a sum with no atomic": ("y[0] += x[i]; //!?", r"race on global memory: thread 1 .* y\[0\]"),
    "different values": ("y[t / 2] = i; //!?", r"thread 1 of block 0 writes y\[0\], and thread 0"),
    "a sum between blocks": (
        "if (t == 0) y[0] += x[i]; //!?",
        "thread 0 of block 1 reads .* thread 0 of block 0 writes .* no barrier joins them",
    ),
    "a stencil in place": (
        "int v = i ? y[i - 1] : 0; //!\n__syncthreads();\ny[i] = v + 1; //?",
        r"race on global memory: thread 0 of block 1 reads y\[63\], and thread 63 of block 0",
    ),
    "a sum that begins with garbage": (
        "__shared__ int s[64];\ns[t] += x[i]; //!",
        r"nothing wrote: thread 0 of block 0 reads s\[0\]",
    ),
    "half of it written": (
        "__shared__ int s[64]; if (t < 32) s[t] = 1; __syncthreads();\ny[i] = s[t]; //!",
        r"nothing wrote: thread 32 of block 0 reads s\[32\]",
    ),
    "written only by an earlier block": (
        "extern __shared__ int s[]; if (i < 64) s[t] = 1; __syncthreads();\ny[i] = s[t]; //!",
        r"nothing wrote: thread 0 of block 1 reads s\[0\]",
    ),
    "a histogram that is not cleared": (
        "__shared__ int s[8];\natomicAdd(&s[t % 8], 1); //!",
        r"nothing wrote: thread 0 of block 0 atomically updates s\[0\]",
    ),
    "a barrier under a condition": (
        "if (t < 16) __syncthreads(); //!",
        "only some threads reach: thread 0 of block 0 .* 16 of 64 .* thread 16 has ended",
    ),
    "a barrier in each branch": (
        "if (t % 2 == 0) __syncthreads(); //!\nelse __syncthreads(); //?",
        "thread 0 of block 0 waits here.* thread 1 waits elsewhere",
    ),
    "a return before a barrier": (
        "if (i >= 250) return;\n__syncthreads(); //!",
        "thread 0 of block 3 .* 58 of 64 .* thread 58 has ended",
    ),
    "a barrier in loops of different lengths": (
        "while (t > 0) __syncthreads(); //!",
        "thread 1 of block 0 waits here.* thread 0 has ended",
    ),
    "a shuffle that half a warp skips": (
        "if (lane < 16) y[i] = __shfl_sync(~0u, t, 0); //!\n__syncthreads(); //?",
        "thread 0 of block 0 waits here for the lanes of the mask 0xffffffff, but thread 16",
    ),
    "a mask without the caller": ("__syncwarp(1); //!", "leaves out thread 1 of block 0"),
    "a misaligned vector": ("int2 v = *(int2*)(x + 1); y[i] = v.x; //!", "misaligned"),
    "an assertion": ("assert(i < 100); //!", "`i < 100` fails in thread 36 of block 1"),
}


def run(body, prelude="", threads=N):
    kernel = wb.codelet(
        source(body, prelude), target="cuda", threads=threads, block=BLOCK, shared=256
    )
    kernel(X, y := np.zeros(N, np.int32))
    return y


@pytest.mark.parametrize("bug", BUGS)
def test_it_finds_a_bug_and_names_the_lines_and_the_threads(bug):
    body, expected = BUGS[bug]
    with pytest.raises(wb.TaskError, match=expected) as caught:
        run(body)
    lines = list(enumerate(body.splitlines(), start=2))
    marked = [n for mark in (r"//!", r"//!?\?") for n, line in lines if re.search(mark, line)]
    assert re.findall(r", line (\d+):", str(caught.value)) == list(map(str, marked))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_correct_kernel_passes_and_agrees_with_numpy(name):
    body, expected = EXAMPLES[name]
    np.testing.assert_array_equal(run(body, PRELUDE), expected)


@pytest.mark.parametrize(
    "body",
    [
        "for (;;) __syncthreads();",
        "for (int k = 0; k < 4; k += y[i]) {}",
        "for (int k = 0;; k++) if (k < 4) y[i] = k;",
        "while (!atomicAdd(y, 0)) {} y[1] = 1;",
    ],
)
def test_an_endless_loop_fails_its_task(body, monkeypatch):
    monkeypatch.setattr(launching, "BLOCK_SECONDS", 0.01)
    with pytest.raises(wb.TaskError, match=r"line 2:\n.*\nTimeoutError: An endless loop: thread"):
        run(body)


def test_what_would_crash_a_processor_does_not():
    assert run("y[i] = (1 << 31) / (y[i] - 1) + 7 % y[i] * 0 + (1 << (32 + y[i]));")[0] == -(2**31)
    with pytest.raises(wb.TaskError, match="The stack overflows in thread 0"):
        run("y[i] = down(1);", "__device__ int down(int n) { return n ? down(n + 1) + 1 : 0; }")
    with pytest.raises(wb.TaskError, match="a call of no function"):
        run("((void (*)())(long)x[i])();")
    with pytest.raises(wb.TaskError, match="reads the address"):
        run('printf("%s", (char*)(long)x[i]);')


# Block 70 of 200 is in no sample.
RARE = "if (blockIdx.x == 70) y[0] = t;"


def test_only_debug_checks_every_block_and_bounds_are_always_checked():
    assert run(RARE, threads=200 * BLOCK)[0] == BLOCK - 1
    with pytest.raises(wb.TaskError, match=r"thread 0 of block 70 writes y\[256\]"):
        run(RARE.replace("y[0]", "y[256]"), threads=200 * BLOCK)
    with wb.Runtime(devices=["cuda:cpu"], debug=True):
        with pytest.raises(wb.TaskError, match="race on global memory: thread 1 of block 70"):
            run(RARE, threads=200 * BLOCK)
        with pytest.raises(wb.TaskError, match=r"reads x\[256\], but x has 256"):
            run(BUGS["one past the end"][0])


def test_a_first_launch_of_one_block_does_not_end_the_checks():
    run(body := "if (t == 0) y[0] += 1;", threads=BLOCK)
    with pytest.raises(wb.TaskError, match="race on global memory"):
        run(body)


def test_a_race_through_two_names_for_one_array_is_found_until_it_is_mended():
    shift = wb.codelet(source("y[i] = x[i ^ 1] + 1;", ""), target="cuda", threads=N)
    for _ in range(2):
        same = wb.register(X.copy())
        with pytest.raises(wb.TaskError, match="race on global memory"):
            shift(same, same).wait()
        same.invalidate()

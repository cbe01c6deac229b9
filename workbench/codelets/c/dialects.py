"""The words that the runtime's own CUDA and OpenCL source is written with."""

import re
from typing import Any

import numpy as np

from workbench.codelets.records import layout

# By a dtype's kind and size.
TYPES = {"f8": "double", "f4": "float", "i1": "signed char", "i2": "short", "i4": "int"}
TYPES |= {"i8": "long", "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned int"}
TYPES |= {"u8": "unsigned long"}
# The targets that are plain functions for a CPU worker, and Clang's name for each language.
HOST_LANGUAGES = {"c": "c", "cpp": "c++"}
# What marks a kernel and a pointer to an array, and a thread's place in a launch of one axis.
DIALECTS = {
    "cuda": ("__global__", "", "blockIdx.x * (long)blockDim.x + threadIdx.x"),
    "opencl": ("__kernel", "__global", "get_global_id(0)"),
}


def cuda_type(dtype: np.dtype[Any] | None, source: str) -> str | None:
    """Return the number or vector that has this layout. Complex numbers are the source's own."""
    if dtype is None:
        return None
    if dtype.kind == "c":
        part = TYPES.get(f"f{dtype.itemsize // 2}")
        own = re.search(r"<(cupy|thrust|cuda/std)/complex\b", source)
        scope = own and {"cupy": "", "thrust": "thrust::", "cuda/std": "cuda::std::"}[own[1]]
        return part and (f"{scope}complex<{part}>" if own else f"{part}2")
    for code, name in TYPES.items() if dtype.names else ():
        count = dtype.itemsize // int(code[1])
        if 2 <= count <= 4 and layout(dtype) == layout(np.dtype((code, count))):
            return name.replace("unsigned ", "u").replace("signed ", "") + str(count)
    # `atomicAdd` and its like take `long long`, but no `long`.
    others = {"b1": "bool", "f2": "__half", "i8": "long long", "u8": "unsigned long long"}
    return (TYPES | others).get(dtype.str[1:])

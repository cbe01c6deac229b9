"""Which headers a device's compiler has, and stand-ins for those of the C library.

Their functions are built in, so only some types and constants are missing.
"""

import re
from collections.abc import Collection

from workbench.codelets.c.text import without_comments

_INTEGERS = """
#ifdef __CUDACC__
typedef long long int64_t; typedef unsigned long long uint64_t;
#else
typedef long int64_t; typedef unsigned long uint64_t;
#endif
typedef signed char int8_t; typedef short int16_t; typedef int int32_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned int uint32_t;
"""
_CONSTANTS = {
    "math": {
        "M_PI": "3.14159265358979323846",
        "M_E": "2.71828182845904523536",
        "M_SQRT2": "1.41421356237309504880",
        "INFINITY": "__int_as_float(0x7f800000)",
        "NAN": "__int_as_float(0x7fc00000)",
    },
    "float": {
        "FLT_MAX": "0x1.fffffep127f",
        "FLT_MIN": "0x1p-126f",
        "FLT_EPSILON": "0x1p-23f",
        "DBL_MAX": "0x1.fffffffffffffp1023",
        "DBL_MIN": "0x1p-1022",
        "DBL_EPSILON": "0x1p-52",
    },
    "limits": {"INT_MAX": "2147483647", "INT_MIN": "(-2147483647 - 1)", "UINT_MAX": "4294967295u"},
}
_RARER = {
    "M_PI_2": "1.57079632679489661923",
    "M_PI_4": "0.78539816339744830962",
    "M_1_PI": "0.31830988618379067154",
    "M_SQRT1_2": "0.70710678118654752440",
    "M_LN2": "0.69314718055994530942",
    "M_LN10": "2.30258509299404568402",
    "M_LOG2E": "1.44269504088896340736",
    "HUGE_VALF": _CONSTANTS["math"]["INFINITY"],
    "CHAR_BIT": "8",
    "UCHAR_MAX": "255",
    "SHRT_MAX": "32767",
    "USHRT_MAX": "65535",
    **dict.fromkeys(["RAND_MAX", "INT32_MAX"], "2147483647"),
    "UINT32_MAX": "4294967295u",
    **dict.fromkeys(["LONG_MAX", "LLONG_MAX", "INT64_MAX"], "9223372036854775807ll"),
    **dict.fromkeys(["ULONG_MAX", "ULLONG_MAX", "UINT64_MAX", "SIZE_MAX"], "0xffffffffffffffffull"),
}


def _defined(name: str, value: str) -> str:
    return f"#ifndef {name}\n#define {name} {value}\n#endif"


_TEXTS = {
    **dict.fromkeys(["stdio", "stdlib", "stddef", "stdbool", "assert", "string"], ""),
    "stdint": f"#ifndef CODELET_STDINT\n#define CODELET_STDINT{_INTEGERS}#endif",
    # OpenCL has them all.
    **{
        header: "\n".join(["#ifdef __CUDACC__", *map(_defined, own, own.values()), "#endif"])
        for header, own in _CONSTANTS.items()
    },
}
STAND_INS = {
    spelling: text for name, text in _TEXTS.items() for spelling in (f"{name}.h", f"c{name}")
}

_WIDTHS = {"8": "char", "16": "short", "32": "int", "64": "long"}
_WIDTHS |= {f"_least{bits}": name for bits, name in _WIDTHS.items()} | {"_fast8": "char"}
_WIDTHS |= dict.fromkeys(["ptr", "max", "_fast16", "_fast32", "_fast64"], "long")
# The other names for numbers that headers give.
NUMBER_TYPES = {f"int{width}_t": f"signed {name}" for width, name in _WIDTHS.items()}
NUMBER_TYPES |= {f"uint{width}_t": f"unsigned {name}" for width, name in _WIDTHS.items()}
NUMBER_TYPES |= {f"u{name}": f"unsigned {name}" for name in _WIDTHS.values()}
NUMBER_TYPES |= {"ssize_t": "long", "time_t": "long"}
NUMBER_TYPES |= {"cufftReal": "float", "cufftDoubleReal": "double"}

# Programs choose their code by these.
AS_WITH_NVCC = {"__linux__": "1", "CUDA_VERSION": "12000", "CUDART_VERSION": "12000"}
# What nvcc declares unasked, or a header for the host that is left out.
_DECLARATIONS = {
    **{n: _defined(n, v) for own in (*_CONSTANTS.values(), _RARER) for n, v in own.items()},
    **{
        name: f"typedef {t}{' long' * ('int' in name and 'long' in t)} {name};"
        for name, t in NUMBER_TYPES.items()
    },
    "cufftComplex": "typedef float2 cufftComplex;",
    "cufftDoubleComplex": "typedef double2 cufftDoubleComplex;",
    **dict.fromkeys(["cuComplex", "cuFloatComplex", "cuDoubleComplex"], "#include <cuComplex.h>"),
    **dict.fromkeys(["__nv_bfloat16", "nv_bfloat16"], "#include <cuda_bf16.h>"),
    **dict.fromkeys(["half", "__half", "half2"], "#include <cuda_fp16.h>"),
}
# The headers of CUDA's own standard library, by the names for which they are needed.
_STANDARD = {
    "type_traits": r"is_\w+|conditional\w*|enable_if\w*|remove_\w+|make_(?:un)?signed\w*",
    "limits": "numeric_limits",
    "complex": "complex",
}
_BUILT_IN = re.compile(
    r"size_t|ptrdiff_t|f?(?:min|max|abs)|a?(?:sin|cos|tan)h?|atan2|exp(?:2|m1)?|log(?:2|10|1p)?|"
    r"sqrt|cbrt|pow|hypot"
    r"|erfc?|floor|ceil|round|trunc|fmod|fma|copysign|is(?:nan|inf|finite)|printf|memcpy|memset"
)
# The headers for devices, with a word of any source that needs each. They are slow to compile.
_FOR_DEVICES = {
    r"cooperative_groups.*": "cooperative_groups",
    r"mma\.h": "nvcuda",
    r"cuda/.*": "cuda",
    r"cub/.*": "cub",
    r"thrust/(?:complex|pair|tuple|functional|swap)\.h": "thrust",
    r"curand_kernel\.h": r"curand\w*",
    r"cupy/.*|nv/target|cuComplex\.h|math_constants\.h|cuda_(?:fp|bf|pipeline|awbarrier).*": r"\w+",
}
_FOR_HOSTS = re.compile(
    r"\w+|(?:sys|GL)/.*|thrust/\w+_vector\.h|(?:cuda|cuda_runtime(?:_api)?|cuda_profiler_api"
    r"|device_launch_parameters|device_functions|vector_types|helper_(?:cuda|functions|timer|string)"
    r"|cublas\w*|cufft\w*|curand|time|unistd|omp|malloc|memory|windows)\.h"
)


def is_known(header: str) -> bool:
    """Say whether it is the toolkit's or the system's, and so none that the user must give."""
    patterns = [*_FOR_DEVICES, _FOR_HOSTS.pattern, "thrust/.*"]
    return header in STAND_INS or any(re.fullmatch(each, header) for each in patterns)


def is_wanted(header: str, code: str, is_program: bool) -> bool:
    """Say whether to leave the `#include` of a header that was not found for NVRTC to look for."""
    for names, word in _FOR_DEVICES.items():
        if re.fullmatch(names, header):
            return not is_program or re.search(rf"\b{word}\b", code) is not None
    return not (is_program or _FOR_HOSTS.fullmatch(header))


def built_in_names_of_std(code: str) -> list[str]:
    """Return those that it uses after `std::`, and that CUDA has without that."""
    return list(filter(_BUILT_IN.fullmatch, _names_of_std(code)))


def _names_of_std(code: str) -> list[str]:
    return sorted(set(re.findall(r"(?<![\w:])std::(\w+)", code)))


def preamble(missed: Collection[str], text: str) -> str:
    """Return the lines that declare what CUDA source uses and lacks. The next one is line 1."""
    code = without_comments(text)
    used = _names_of_std(code)
    plain = [name for name in used if name.endswith("_t") and name in _DECLARATIONS]
    lines = [_DECLARATIONS[name] for name in (*missed, *plain) if name in _DECLARATIONS]
    # The source may have macros that must come before its own `#include`.
    lines = [line for line in lines if not (line.startswith("#include") and line[9:] in code)]
    lines += [_defined(name, value) for name, value in AS_WITH_NVCC.items() if name in code]
    plain += built_in_names_of_std(code)
    lines += [f"namespace std {{ using ::{name}; }}" for name in plain]
    if own := [h for h, names in _STANDARD.items() if any(re.fullmatch(names, n) for n in used)]:
        lines += [f"#include <cuda/std/{header}>" for header in own]
        lines.append("namespace std { using namespace ::cuda::std; }")
    return "\n".join([*dict.fromkeys(lines), "#line 1\n"]) if lines else ""

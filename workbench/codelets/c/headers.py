"""Stand-ins for the C library's headers, which neither NVRTC nor an OpenCL compiler has.

Their functions are built in, so only some types and constants are missing.
"""

_INTEGERS = """
#ifdef __CUDACC__
typedef long long int64_t; typedef unsigned long long uint64_t;
#else
typedef long int64_t; typedef unsigned long uint64_t;
#endif
typedef signed char int8_t; typedef short int16_t; typedef int int32_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned int uint32_t;
"""


def _constants(**values: str) -> str:
    """OpenCL has them all."""
    lines = [f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in values.items()]
    return "\n".join(["#ifdef __CUDACC__", *lines, "#endif"])


_TEXTS = {
    **dict.fromkeys(["stdio", "stdlib", "stddef", "stdbool", "assert", "string"], ""),
    "stdint": f"#ifndef CODELET_STDINT\n#define CODELET_STDINT{_INTEGERS}#endif",
    "math": _constants(
        M_PI="3.14159265358979323846",
        M_E="2.71828182845904523536",
        M_SQRT2="1.41421356237309504880",
        INFINITY="__int_as_float(0x7f800000)",
        NAN="__int_as_float(0x7fc00000)",
    ),
    "float": _constants(
        FLT_MAX="0x1.fffffep127f",
        FLT_MIN="0x1p-126f",
        FLT_EPSILON="0x1p-23f",
        DBL_MAX="0x1.fffffffffffffp1023",
        DBL_MIN="0x1p-1022",
        DBL_EPSILON="0x1p-52",
    ),
    "limits": _constants(INT_MAX="2147483647", INT_MIN="(-2147483647 - 1)", UINT_MAX="4294967295u"),
}
STAND_INS = {
    spelling: text for name, text in _TEXTS.items() for spelling in (f"{name}.h", f"c{name}")
}

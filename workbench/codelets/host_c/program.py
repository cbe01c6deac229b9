"""Compiling a function and loading it, here or on a remote worker."""

import ctypes
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench.basics.native import digest
from workbench.codelets.c.dialects import HOST_LANGUAGES
from workbench.codelets.host_c import glue, libraries
from workbench.devices import toolchain
from workbench.devices.base import numbered
from workbench.devices.toolchain import ToolError

_OBJECT = ("-c", "-fPIC", "-O3", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
# The processor would end the process for a division by zero.
_USERS = ("-march=native", "-fno-math-errno", "-fsanitize=integer-divide-by-zero")
_USERS_TOO = ("-fno-sanitize-recover=all", "-fno-caret-diagnostics", "-include", "prelude.h")
_STANDARDS = {"c": ["-std=gnu17"], "cpp": ["-std=gnu++20"]}
# What a CUDA kernel has with no `#include`, for a source that turns out to expect as much.
_BUILT_IN = {"c": ["stdbool.h", "stddef.h", "stdint.h", "stdio.h", "math.h", "assert.h"]}
_BUILT_IN["cpp"] = [*_BUILT_IN["c"], "cstddef", "cstdint", "cstdio", "cmath"]
_MISSED = re.compile(r"error: .*(undeclared|unknown type name)")


class Program(NamedTuple):
    target: str
    text: str
    # Among them `-l` with each library's name or path.
    options: tuple[str, ...]


@functools.cache
def load(program: Program) -> ctypes.CDLL:
    """Raise `ToolError` if it cannot be compiled or linked."""
    folders = [option[2:] for option in program.options if option.startswith("-L")]
    named = [option[2:] for option in program.options if option.startswith("-l")]
    own = [_compile(program), _compile_glue(glue.RUNNER, program.target)]
    try:
        wanted = (*named, *libraries.USUAL[program.target])
        shared = [libraries.load(name, folders) for name in wanted]
    except OSError as error:
        raise ToolError(str(error)) from None
    parts: list[str] = []
    while True:
        # The linker takes of these only what is needed.
        optional = ["--start-lib", *map(str, libraries.compiled_parts(parts)), "--end-lib"]
        path = toolchain.link(own, ["--gc-sections", *optional, *shared])
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            if not (missing := re.search(r"undefined symbol: (\w+)", str(error))):
                raise ToolError(
                    f"{error}. Set WORKBENCH_CACHE_DIR to a folder from which code may be run."
                ) from None
        if not (more := libraries.parts_for(missing[1], parts)):
            raise ToolError(_undefined(missing[1]))
        parts += more


@functools.cache
def entry_address(program: Program, source: str) -> int:
    # With a name of its own, it is loaded apart from other functions' entries that are alike.
    path = toolchain.link([_compile_glue(source, "c")], ["-soname", digest(program)])
    entry = ctypes.CDLL(str(path))
    ctypes.c_void_p.in_dll(entry, glue.RUN).value = _address(load(program)[glue.RUN])
    return _address(entry[glue.ENTRY])


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _compile(program: Program) -> Path:
    language = HOST_LANGUAGES[program.target]
    options = ["-x", language, *_OBJECT, *_USERS, *_USERS_TOO, *_STANDARDS[program.target]]
    # `native` would mean something else to another processor that shares the cache.
    options += [f"-DWB__PROCESSOR={digest()}", *toolchain.standard_headers(language)]
    options += [option for option in program.options if option[:2] not in ("-l", "-L")]

    def attempt(headers: Sequence[str]) -> Path:
        prelude = "".join(f"#include <{name}>\n" for name in headers) + glue.PRELUDE
        return toolchain.clang(numbered(program.text), options, {"prelude.h": prelude})

    try:
        return attempt(())
    except ToolError as error:
        if not _MISSED.search(str(error)):
            raise
    return attempt(_BUILT_IN[program.target])


def _compile_glue(source: str, target: str) -> Path:
    language = HOST_LANGUAGES[target]
    return toolchain.clang(
        source, ["-x", language, *_OBJECT, *toolchain.standard_headers(language)]
    )


def _undefined(symbol: str) -> str:
    return (
        f"It uses {symbol}, which is declared but defined nowhere. Name the library that has it "
        "with `libraries=` or `--libraries`, or `#include` the file that defines it."
        + ' C++ must declare a function of a C library `extern "C"`.'
        * symbol.startswith("_Z")
    )

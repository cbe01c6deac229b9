"""Finding the shared libraries that a function needs, and the parts of C++'s own."""

import ctypes
import ctypes.util
import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

from workbench.devices import toolchain
from workbench.devices.cpu import usable_cores

Libraries: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# NumPy and numba have loaded all of these. C++ gets only exceptions and `new` from the last.
USUAL = {"c": ["libc.so.6", "libm.so.6", "libgcc_s.so.1"]}
USUAL["cpp"] = [*USUAL["c"], "libstdc++.so.6"]
_LINK_MAP = 2

# The wheel has libc++ only as source, all of which takes 20 s to compile. These are the files
# that numerical code tends to need, each with the symbols that show it.
_PARTS = {
    "verbose_abort": "verbose_abort",
    "algorithm": "__sort",
    "hash": "next_prime",
    "functional": "hash_memory|bad_function_call",
    "memory": "__shared_(weak_)?count|bad_weak_ptr",
    "stdexcept": "(logic|runtime)_error",
    "string": r"^_ZNK?St3__1(12basic_string|9to_string|\dsto|pl)",
    "optional": "bad_optional",
    "variant": "bad_variant",
    "chrono": "_clock",
    "random": "random_device",
    "system_error": "throw_system_error|system_error|_category",
    "error_category": "14error_category",
    "iostream": r"St3__1\d(cout|cerr|clog|cin)E",
    "ios": "8ios_base",
    "ios.instantiations": r"__1\d+basic_(i?o?(string)?stream|ios|str(eam|ing)buf)",
    "locale": "6locale|5ctype|num_put|num_get|codecvt|numpunct",
    "call_once": "call_once",
    "mutex": "5mutex",
    "exception": r"exception_ptr|_exception|^_ZNSt\d+bad_(cast|typeid|alloc|array_new_length)C",
    "thread": "thread",
    "condition_variable": "condition_variable",
    "future": "future|assoc_sub_state",
    "valarray": "valarray|gslice",
    "new_helpers": "throw_bad_alloc",
}
_LIBCXX = "-x c++ -std=c++23 -c -fPIC -O2 -w -fvisibility=hidden -ffunction-sections -DNDEBUG"
_LIBCXX += " -D_LIBCPP_BUILDING_LIBRARY -DLIBSTDCXX -D__GLIBCXX__ -DLIBC_NAMESPACE=llvm_libc"


def as_names(given: Libraries) -> list[str]:
    """A path is made absolute, since the current folder may change."""
    names = []
    for each in [given] if isinstance(given, str | os.PathLike) else given:
        if not isinstance(each, str | os.PathLike) or not os.fspath(each):
            raise TypeError(f"libraries are names such as 'm', or paths, not {each!r}.")
        is_path = not isinstance(each, str) or os.sep in each or Path(each).is_file()
        names.append(str(Path(each).expanduser().absolute()) if is_path else str(each))
    return names


def load(name: str, folders: Sequence[str] = ()) -> str:
    """Load a library, and return its file. Code that is linked to it then finds it anywhere."""
    problem = "It is in none of the usual folders"
    for candidate in _candidates(name, folders):
        try:
            handle, link_map = ctypes.CDLL(candidate)._handle, ctypes.POINTER(ctypes.c_char_p)()
        except OSError as error:
            problem = str(error) if Path(candidate).exists() or os.sep in name else problem
            continue
        ctypes.CDLL(None).dlinfo(ctypes.c_void_p(handle), _LINK_MAP, ctypes.byref(link_map))
        return os.fsdecode(link_map[1])
    raise OSError(
        f"The library {name!r} cannot be loaded. {problem}. Give the path of a shared library."
    )


def _candidates(name: str, folders: Sequence[str]) -> Iterator[str]:
    if os.sep in name or re.search(r"\.so(\.|$)", name):
        yield name
        return
    yield from (str(Path(folder, f"lib{name}.so")) for folder in (*folders, f"{sys.prefix}/lib"))
    yield f"lib{name}.so"
    # With no compiler installed there is only a name with a version.
    yield from filter(None, [ctypes.util.find_library(name)])


def parts_for(symbol: str, taken: Sequence[str]) -> list[str]:
    """Return the files of libc++ that may have a symbol, beside those that did not."""
    if not re.match(r"_Z(T[VIST])?N?K?St", symbol):
        return []
    likely = [f"{name}.cpp" for name, pattern in _PARTS.items() if re.search(pattern, symbol)]
    # libstdc++ has the operators `new`.
    every = [str(f.relative_to(_sources())) for f in sorted(_sources().glob("**/*.cpp"))]
    every = [name for name in every if not re.match(r"new\.|support|experimental|pstl", name)]
    return [name for name in likely if name not in taken] or [n for n in every if n not in taken]


def compiled_parts(names: Sequence[str]) -> list[Path]:
    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            return list(pool.map(_compiled_part, names))
        finally:
            pool.shutdown(cancel_futures=True)


def _compiled_part(name: str) -> Path:
    folders = [f"-I{_sources()}", f"-I{_sources().with_name('libc')}"]
    options = [*_LIBCXX.split(), *folders, *toolchain.standard_headers("c++")]
    return toolchain.clang(f"#include <{name}>", options)


@functools.cache
def _sources() -> Path:
    return toolchain.required().with_name("lib") / "libcxx" / "src"

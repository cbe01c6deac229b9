"""The C that stands between the engine and a user's function.

The engine calls `wb__entry`, which is written for each set of argument types and makes a list of
pointers to the arguments. `wb__run` is the same for all, and catches what goes wrong in
`wb__call`. Only that one is compiled with the user's source, which may take seconds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.codelets.c import dialects
from workbench.codelets.c.kernel import CKernel
from workbench.codelets.compiled.arguments import DATA, SHAPE, VIEW
from workbench.engine.constants import PACKED, RETURNED
from workbench.engine.language.primitives import WORD
from workbench.execution.loops.exceptions import FAILED_IN_C

ENTRY, RUN, RETURNS = "wb__entry", "wb__run", "wb__returns_a_value"
TYPES = dialects.TYPES | {"b1": "_Bool", "f2": "_Float16", "f16": "long double"}
TYPES |= {"c8": "float _Complex", "c16": "double _Complex", "c32": "long double _Complex"}

PRELUDE = """
#pragma clang system_header
#ifdef __cplusplus
#define WB__C extern "C"
struct wb__value {
    const void* at;
    template <class T> operator T() const {
        struct Bytes { char each[sizeof(T)]; };
        return __builtin_bit_cast(T, *(const Bytes*)at);
    }
};
#else
#define WB__C
#endif
WB__C void wb__fail(const char* message, int line);
#define wb_fail(message) wb__fail(message, __LINE__)
"""

RUNNER = f"""{PRELUDE}
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#define EXPORTED WB__C __attribute__((visibility("default")))

typedef struct {{ long line; char message[1000]; }} Failure;
static __thread struct {{ int is_running, has_failed; Failure failure; jmp_buf start; }} task;
/* A thread that the function has started knows no task, so it fails all that are running. */
static Failure stray;
static long strays;

WB__C void wb__fail(const char* message, int line) {{
    Failure* failure = task.is_running ? &task.failure : &stray;
    if (task.has_failed) return;
    task.has_failed = 1;
    failure->line = line;
    snprintf(failure->message, sizeof failure->message, "%s", message);
    if (!task.is_running) __atomic_add_fetch(&strays, 1, __ATOMIC_RELEASE);
}}

static void stop(const char* format, const char* detail, int line) {{
    char message[sizeof stray.message];
    snprintf(message, sizeof message, format, detail);
    wb__fail(message, line);
    if (task.is_running) _longjmp(task.start, 1);
    __builtin_trap();
}}

/* The C library's own would end the process, and with it the notebook. */
#define INSTEAD_OF(name, ...) \\
    __attribute__((weak)) void instead_of_##name(__VA_ARGS__) __asm__(#name); \\
    void instead_of_##name(__VA_ARGS__)
INSTEAD_OF(abort, void) {{ stop("It calls %s.", "abort", 0); }}
INSTEAD_OF(exit, int status) {{ stop("It calls %s. To end a task, return.", "exit", 0); }}
INSTEAD_OF(__assert_fail, const char* test, const char* file, int line, const char* function) {{
    stop("The assertion `%s` does not hold.", test, strchr(file, '/') ? 0 : line);
}}
INSTEAD_OF(_ZSt9terminatev, void) {{ stop("It throws where %s allows nothing.", "noexcept", 0); }}
typedef struct {{ const char* file; int line; }} Place;
INSTEAD_OF(__ubsan_handle_divrem_overflow_abort, Place* at) {{
    stop("It divides an integer by %s.", "zero", strchr(at->file, '/') ? 0 : at->line);
}}

WB__C void wb__call(const void* const* values);
#ifdef __cplusplus
#include <exception>
#include <typeinfo>
extern "C" std::type_info* __cxa_current_exception_type();
extern "C" char* __cxa_demangle(const char*, char*, size_t*, int*);

static void note_exception(const char* what) {{
    char message[sizeof stray.message];
    const char* mangled = __cxa_current_exception_type()->name();
    char* name = __cxa_demangle(mangled, 0, 0, 0);
    snprintf(message, sizeof message, "It throws %s%s%s", name ? name : mangled,
             *what ? ": " : ".", what);
    __builtin_free(name);
    wb__fail(message, 0);
}}

static void call(const void* const* values) {{
    try {{ wb__call(values); }}
    catch (const std::exception& error) {{ note_exception(error.what()); }}
    catch (const char* text) {{ note_exception(text); }}
    catch (...) {{ note_exception(""); }}
}}
#else
#define call wb__call
#endif

EXPORTED int {RUN}(const void* const* values, const char* refusal, void** failure) {{
    long before = __atomic_load_n(&strays, __ATOMIC_ACQUIRE);
    task.is_running = 1, task.has_failed = 0;
    if (refusal) wb__fail(refusal, 0);
    else if (!_setjmp(task.start)) call(values);
    *failure = task.has_failed ? &task.failure : &stray;
    if (task.has_failed || __atomic_load_n(&strays, __ATOMIC_ACQUIRE) != before)
        return {FAILED_IN_C};
    return {RETURNED};
}}
"""


def call_of(kernel: CKernel, target: str) -> str:
    """Return what follows the user's source, on one line."""
    if target == "cpp":
        values = [f"wb__value{{wb__values[{at}]}}" for at in range(len(kernel.parameters))]
        call = f"{kernel.scope}{kernel.name}({', '.join(values)})"
        is_void = f"__is_same(decltype({call}), void)"
    else:
        types = ["void*" if c.pointer else c.written_type for c in kernel.parameters]
        values = [
            f"((const struct __attribute__((packed)) {{ {kind} it; }}*)wb__values[{at}])->it"
            for at, kind in enumerate(types)
        ]
        call = f"{kernel.name}({', '.join(values)})"
        is_void = f"__builtin_types_compatible_p(__typeof__({call}), void)"
    return (
        '_Pragma("clang diagnostic ignored \\"-Weverything\\"") '
        "WB__C void wb__call(const void* const* wb__values) "
        f'{{ _Static_assert({is_void}, "{RETURNS}"); {call}; }}'
    )


class EntryWriter:
    """Each method adds the function's next argument. `scalars` are those that it reads."""

    def __init__(self) -> None:
        self.scalars: list[tuple[str, np.dtype[Any]]] = []
        self._lines: list[str] = []
        self._values: list[str] = []
        self._words = 0

    def pointer(self, access: int, takes_strides: bool) -> None:
        where = f"IS_PACKED({access}) ? {DATA} : {VIEW}" if takes_strides else DATA
        self._values.append(f"&REGION({access})[{where}]")

    def scalar(self, name: str, dtype: np.dtype[Any]) -> None:
        self._values.append(self._word(name, dtype))

    def held_scalar(self, access: int, given: np.dtype[Any], dtype: np.dtype[Any]) -> None:
        """Add a scalar for which a 0-d handle stands."""
        place = f"REGION({access})[{DATA}]"
        if given == dtype or dtype.names is not None:
            self._values.append(f"(void*){place}")
        else:
            self._variable(dtype, f"*({TYPES[given.str[1:]]}*){place}")

    def stride(
        self, name: str, dtype: np.dtype[Any], access: int, axis: int, ndim: int, itemsize: int
    ) -> None:
        """Add a stride in elements. The request has that of a dense array."""
        dense = f"*(const long*)({self._word(name, np.dtype(np.int64))})"
        own = f"REGION({access})[{SHAPE + ndim + axis}] / {itemsize}"
        self._lines.append(f"long wide_{name} = IS_PACKED({access}) ? {dense} : {own};")
        self._variable(dtype, f"wide_{name}")
        if dtype.itemsize < WORD:
            reach = f"wide_{name} * (REGION({access})[{SHAPE + axis}] - 1)"
            self._lines.append(
                f"if ({reach} != ({TYPES[dtype.str[1:]]})({reach})) refusal = "
                f'"The rows of this array lie too far apart, or backwards, for the type of {name}. '
                'Declare it `long`.";'
            )

    def _word(self, name: str, dtype: np.dtype[Any]) -> str:
        self.scalars.append((name, dtype))
        index, self._words = self._words, self._words - (-dtype.itemsize // WORD)
        return f"scalars + {index}"

    def _variable(self, dtype: np.dtype[Any], value: str) -> None:
        name = f"value{len(self._values)}"
        self._lines.append(f"{TYPES[dtype.str[1:]]} {name} = {value};")
        self._values.append(f"&{name}")

    @property
    def source(self) -> str:
        lines: Sequence[str] = (
            "#define REGION(access) ((const long*)accesses[2 * access])",
            f"#define IS_PACKED(access) (accesses[2 * access + 1] & {PACKED:d})",
            "#pragma GCC visibility push(default)",
            f"int (*{RUN})(const void* const*, const char*, void**);",
            f"int {ENTRY}(void* result, void** failure, const long* accesses, const long* scalars)",
            "{ const char* refusal = 0;",
            *self._lines,
            f"const void* values[] = {{{', '.join([*self._values, '0'])}}};",
            f"return {RUN}(values, refusal, failure); }}",
        )
        return "\n".join(lines)

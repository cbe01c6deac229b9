"""From CUDA source to a library that the host's cores run."""

import contextlib
import ctypes
import functools
import platform
import re
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from llvmlite import binding

from workbench.devices import toolchain
from workbench.devices.base import BuildError, numbered
from workbench.devices.emulated import LACK
from workbench.devices.emulated.flattening import Module
from workbench.devices.emulated.instrumenting import Instrumented
from workbench.devices.launch_limits import LaunchLimits

_AS_CUDA = shlex.split(
    "-x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx80 --cuda-path=. "
    "-nocudainc -nocudalib -nostdinc -std=c++17 -include cuda_runtime.h -w -fno-caret-diagnostics "
    "-Wno-c++11-narrowing -Wno-register -S -emit-llvm -O0 -Xclang -disable-O0-optnone "
    "-gline-tables-only -fdebug-compilation-dir=. -fno-discard-value-names -fno-builtin "
    # What C++ leaves undefined must not let the optimiser take out a check.
    "-fwrapv -fno-strict-return -fno-finite-loops -ftrivial-auto-var-init=pattern"
)
# All that these have is in cuda_runtime.h.
_BUILT_IN = [
    "cuda.h",
    "cuda_runtime_api.h",
    "device_launch_parameters.h",
    "device_functions.h",
    "vector_types.h",
    "vector_functions.h",
    "builtin_types.h",
    "device_atomic_functions.h",
]
# These parts of the C++ library need no system, so the wheel's own serve.
_STANDARD_NAMES = ("type_traits", "limits", "cstdint", "cstddef", "cfloat", "climits")
_STANDARD = """#define _LIBCPP_REMOVE_TRANSITIVE_INCLUDES
#include <{}>
namespace cuda::std {{ using namespace ::std; }}"""
# What CUDA has and this device may lack, as opposed to a mistake in the source.
_LACKING = re.compile(
    r"""error: .* (file\ not\ found | in\ asm | inline\ assembly | operator\ (new|delete) | '(
        (cooperative_groups|cuda|nvcuda|nv|std|cub|thrust)(::|') | cuda[A-Z] | curand | nv_ | __nv
        | (tex|surf)([123]D|Cube|ture'|ace') | (malloc|free|alloca)' | atomic\w+_ | h2?tanh_
        | (erfcx|cyl_bessel_i.|r?norm(4d)?|remquo|[jy]n)f?' | (make_)?(u?long|u?longlong|double)4_
        | __\w+_r[nzud]' | __(h|v|dp|cvta|is[A-Z]|pipeline|builtin|cluster|brkpt|prof|fns|ur?hadd)
        | __(half|bfloat|float|double|low|high|funnel)\w*[2_]
    ))""",
    re.X,
)
# Those of every GPU since Volta, but for shared memory, of which the largest have 227 KiB.
_BLOCK, _GRID, _SHARED_BYTES = (1024, 1024, 64), (2**31 - 1, 65535, 65535), 227 << 10
_STATIC_SHARED_BYTES = 48 << 10


class EmulatedKernel:
    """Making one finds the source's mistakes. The rest of the work waits for its first launch."""

    def __init__(self, source: str, name: str, options: Sequence[str]) -> None:
        library = toolchain.standard_headers("c++") if "cuda/std/" in source else ()
        try:
            words = [*_AS_CUDA, *library, *_for_clang(options)]
            ir = toolchain.clang(numbered(source), words, _headers())
        except toolchain.ToolError as error:
            raise BuildError(_with_lack(str(error).replace("__wb_sync", "__sync"))) from None
        self.module = Module(ir.read_text(encoding="utf-8"), name)
        self.code = Instrumented(self.module)
        static = sum(each.size for each in self.module.variables if each.is_shared)
        if static > _STATIC_SHARED_BYTES:
            raise BuildError(
                f"It declares {static:,} bytes of shared memory, and CUDA allows "
                f"{_STATIC_SHARED_BYTES:,}. For more, use `extern __shared__` with `shared`."
            )
        self.limits = LaunchLimits(self.module.most_threads, _BLOCK, _SHARED_BYTES, static, _GRID)

    @functools.cached_property
    def library(self) -> ctypes.CDLL:
        native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
        # The cache may be shared with machines of another kind.
        text = f"; For {binding.get_host_cpu_features().flatten()}\n{self.code.text}"
        kernel = toolchain.clang(text, ["-x", "ir", "-c", "-O2", "-fPIC", "-w", native])
        for needed in ("libm.so.6", "libgcc_s.so.1"):  # The second divides 128-bit integers.
            with contextlib.suppress(OSError):
                ctypes.CDLL(needed, ctypes.RTLD_GLOBAL)
        return ctypes.CDLL(str(toolchain.link([kernel, _blocks()], ["-Bsymbolic"])))


def _with_lack(log: str) -> str:
    first = next((line for line in log.splitlines() if "error:" in line), "")
    said = first.partition("; did you mean")[0]
    return log.replace(first, f"{said}. {LACK}", 1) if _LACKING.search(said) else log


def _for_clang(options: Sequence[str]) -> list[str]:
    """NVRTC's other options change only the speed or the last digits."""
    words = [re.sub("^--", "-", word) for word in options]
    exact = ["-ffp-contract=off"] * ("-fmad=false" in words)
    return [word for word in words if word in ("-std=c++20", "-std=c++23")] + exact


@functools.cache
def _headers() -> dict[str, str]:
    folder = Path(str(files(__package__))) / "include"
    paths = (path for path in folder.rglob("*") if path.is_file())
    own = {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in paths}
    standard = {f"cuda/std/{name}": _STANDARD.format(name) for name in _STANDARD_NAMES}
    return dict.fromkeys(_BUILT_IN, "") | standard | own


def _blocks() -> Path:
    source = files(__package__).joinpath("blocks.c").read_text(encoding="utf-8")
    return toolchain.clang(
        source, ["-x", "c", "-c", "-O2", "-fPIC", *toolchain.standard_headers("c")]
    )

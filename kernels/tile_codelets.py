"""The codelets of tiled dense linear algebra, each put together from its variants."""

from collections.abc import Callable
from typing import Any

import workbench as wb

from . import _on_cpu, _on_cuda
from ._sources import add_c_variants

_BLOCKS_OF_C = {"threads": "(c_shape1 + 3) // 4, (c_shape0 + 3) // 4", "block": (8, 8)}


def _codelet(on_cpu: Callable[..., None], on_opencl: str, **launch: Any) -> wb.Codelet:
    made = wb.codelet(on_cpu).add_variant(
        "cupy", getattr(_on_cuda, on_cpu.__name__), concurrent=True
    )
    add_c_variants(made, on_opencl, ["opencl"], **launch)
    return made


potrf = _codelet(_on_cpu.potrf, "tiles.cl", threads=128, block=128)
trsm = _codelet(_on_cpu.trsm, "tiles.cl", threads="b_shape0", block=8)
syrk = _codelet(_on_cpu.syrk, "tiles.cl", **_BLOCKS_OF_C)
gemm = _codelet(_on_cpu.gemm, "tiles.cl", **_BLOCKS_OF_C)

getrf = _codelet(_on_cpu.getrf, "general.cl", threads=(32, 4), block=(32, 4))
divide = _codelet(_on_cpu.divide, "general.cl", threads="b_shape1 if left else b_shape0", block=8)
add_product = _codelet(_on_cpu.add_product, "general.cl", **_BLOCKS_OF_C)

diagonal, clear = wb.codelet(_on_cpu.diagonal), wb.codelet(_on_cpu.clear)
add_c_variants(diagonal, "elements.cl", block=128)
add_c_variants(clear, "elements.cl", block=128)

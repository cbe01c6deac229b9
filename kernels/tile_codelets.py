"""The codelets of tiled dense linear algebra, each put together from its variants."""

from collections.abc import Callable
from typing import Any

import workbench as wb

from . import _on_cpu, _on_cuda
from ._sources import add_c_variants


def _blocks_of(tile: str) -> dict[str, Any]:
    """A thread for each 4 x 4 elements. Even an empty tile gets one, which checks the shapes."""
    threads = [f"max(({tile}_shape{axis} + 3) // 4, 1)" for axis in (1, 0)]
    return {"threads": ", ".join(threads), "block": (8, 8)}


def _codelet(on_cpu: Callable[..., None], on_opencl: str, **launch: Any) -> wb.Codelet:
    on_cuda = getattr(_on_cuda, on_cpu.__name__)
    # The factorisations share their scratch memory.
    concurrent = on_cuda not in (_on_cuda.potrf, _on_cuda.getrf)
    made = wb.codelet(on_cpu).add_variant("cupy", on_cuda, concurrent=concurrent)
    add_c_variants(made, on_opencl, ["opencl"], **launch)
    return made


potrf = _codelet(_on_cpu.potrf, "tiles.cl", threads=128, block=128)
trsm = _codelet(_on_cpu.trsm, "tiles.cl", threads="max(b_shape0, 1)", block=8)
syrk = _codelet(_on_cpu.syrk, "tiles.cl", **_blocks_of("c"))
gemm = _codelet(_on_cpu.gemm, "tiles.cl", **_blocks_of("c"))

getrf = _codelet(_on_cpu.getrf, "general.cl", threads=128, block=128)
divide = _codelet(_on_cpu.divide, "general.cl", threads="b_shape1 if left else b_shape0", block=8)
eliminate = _codelet(_on_cpu.eliminate, "general.cl", **_blocks_of("b"))
add_product = _codelet(_on_cpu.add_product, "general.cl", **_blocks_of("c"))

copy, diagonal = wb.codelet(_on_cpu.copy), wb.codelet(_on_cpu.diagonal)
# CPUs swap a row at a time, and a device needs a thread for each column.
swap_rows = wb.codelet(_on_cpu.swap_rows)
add_c_variants(swap_rows, "swaps.cl", threads="b_shape1", block=32)

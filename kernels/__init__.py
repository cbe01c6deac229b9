"""Ready codelets and algorithms, built on the public API alone."""

import importlib
from typing import TYPE_CHECKING, Any

# Defining a codelet takes a moment, so each module is imported when one of its names is first used.
_MODULES = {
    "covariances": ["covariance"],
    "elimination": ["LU", "lu"],
    "factorisation": ["Cholesky", "cholesky"],
    "gaussian": ["krige", "log_likelihood"],
    "particles": ["nbody"],
    "products": ["matmul"],
    "reductions": ["dot", "reduce"],
    "sparse": ["conjugate_gradient"],
    "stencils": ["heat"],
    "tile_codelets": ["gemm", "potrf", "syrk", "trsm"],
}

if TYPE_CHECKING:
    from .covariances import covariance as covariance
    from .elimination import LU as LU
    from .elimination import lu as lu
    from .factorisation import Cholesky as Cholesky
    from .factorisation import cholesky as cholesky
    from .gaussian import krige as krige
    from .gaussian import log_likelihood as log_likelihood
    from .particles import nbody as nbody
    from .products import matmul as matmul
    from .reductions import dot as dot
    from .reductions import reduce as reduce
    from .sparse import conjugate_gradient as conjugate_gradient
    from .stencils import heat as heat
    from .tile_codelets import gemm as gemm
    from .tile_codelets import potrf as potrf
    from .tile_codelets import syrk as syrk
    from .tile_codelets import trsm as trsm
else:
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

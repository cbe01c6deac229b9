"""SciPy's CSR matrices and arrays, as a data type."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

from workbench.data.data_types import DataType

# Matrices whose numbers of entries agree in this many leading bits share a performance model.
_TELLING_BITS = 3


def is_sparse(data: object) -> bool:
    # SciPy is slow to import, and whoever has a sparse matrix has done that.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


class Csr(DataType):
    buffers = ("data", "indices", "indptr")
    read_only = ("indices", "indptr")

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise TypeError(
                f"A sparse array needs two axes, not the shape {matrix.shape}. "
                "Convert it with `.reshape(1, -1).tocsr()`."
            )
        if matrix.format != "csr":
            raise TypeError(
                f"A {type(matrix).__name__} cannot be registered. Convert it with `.tocsr()`."
            )
        self.data, self.indices, self.indptr = matrix.data, matrix.indices, matrix.indptr
        self._hollow = copy.copy(matrix)
        # Once it has been asked, the copy knows, and no task has to find out.
        self._canonical = bool(self._hollow.has_canonical_format)
        vars(self._hollow).update(dict.fromkeys(self.buffers))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self._hollow.shape))

    def footprint(self) -> str:
        dropped = max(self.data.size.bit_length() - _TELLING_BITS, 0)
        entries, (rows, columns) = self.data.size >> dropped << dropped, self.shape
        types = f"{self.data.dtype.str[1:]},{self.indices.dtype.str[1:]}"
        return f"csr({types},{entries})[{rows},{columns}]"

    def describe(self) -> str:
        return f"CSR of {self.data.dtype}, shape {self.shape}, {self.data.size} stored"

    def rows(self, start: int, stop: int) -> "Csr":
        first, last = self.indptr[start], self.indptr[stop]
        # SciPy's constructor would copy small slices, and might narrow the indices.
        part = type(self._hollow)((stop - start, self.shape[1]), dtype=self.data.dtype)
        part.data, part.indices = self.data[first:last], self.indices[first:last]
        part.indptr = self.indptr[start : stop + 1] - first
        return Csr(part)

    def _on_host(self, arrays: Mapping[str, Any]) -> object:
        matrix = copy.copy(self._hollow)
        vars(matrix).update(arrays)
        return matrix

    def _on_cuda(self, arrays: Mapping[str, Any]) -> object:
        from cupyx.scipy.sparse import csr_matrix

        matrix = csr_matrix(tuple(arrays[name] for name in self.buffers), shape=self.shape)
        if self._canonical:  # Or CuPy would wait for the device to tell it.
            matrix.has_canonical_format = True
        return matrix

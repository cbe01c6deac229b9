"""A table for users, with names where a trace has indices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.basics.grids import Grid, as_html, as_text
from workbench.basics.units import plural

_SHOWN_AT_EACH_END = 5


class Rows(np.ndarray[Any, np.dtype[np.void]]):
    """A read-only structured array: `rows["start"]` is a column, and `rows[0]` a row."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame` with the same columns."""
        return import_pandas().DataFrame({name: self[name] for name in self.columns}, copy=True)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.columns:
                raise KeyError(f"There is no column {key!r}. Use one of {list(self.columns)}.")
            return self.view(np.ndarray)[key]
        return super().__getitem__(key)

    def __repr__(self) -> str:
        if self.ndim != 1 or not self.columns:
            return repr(self.view(np.ndarray))
        return f"{as_text(self._grid())}\n[{plural(len(self), 'row')}]"

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        if self.ndim != 1 or not self.columns:
            return None
        return f"{as_html(self._grid())}<p>{plural(len(self), 'row')}</p>"

    def _grid(self) -> Grid:
        def cells(rows: Rows) -> list[list[str]]:
            return [[_cell(value) for value in row] for row in rows.tolist()]

        few = _SHOWN_AT_EACH_END
        if len(self) <= 2 * few:
            return [self.columns, *cells(self)]
        return [self.columns, *cells(self[:few]), ["…"] * len(self.columns), *cells(self[-few:])]


def make_rows(columns: Mapping[str, NDArray[Any]]) -> Rows:
    length = len(next(iter(columns.values())))
    # `np.empty` takes many times as long over columns of objects.
    rows = np.zeros(length, [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        rows[name] = column
    rows.flags.writeable = False
    return rows.view(Rows)


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(
            "`to_pandas()` needs pandas. Install it with `pip install pandas`."
        ) from error
    return pandas


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)

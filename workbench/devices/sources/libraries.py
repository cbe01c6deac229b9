"""What differs among the libraries whose arrays can be opened. Only an opener imports one."""

import contextlib
import importlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from workbench.basics.boxes import Box, intersection, slices, whole
from workbench.basics.chunks import Grid
from workbench.devices.sources.locks import THROUGH_XARRAY, datasets, only_thread_in
from workbench.devices.sources.npy import NpyFile
from workbench.devices.sources.zarr_chunks import local_chunks
from workbench.errors import DataError
from workbench.modes import Array

_DECLARES_GAPS = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}

Opener = Callable[[], contextlib.AbstractContextManager[Any]]


class Sliced:
    """Anything with a shape and slicing."""

    is_thread_safe = False
    # Its file, and its name in there, as far as they are known.
    file = inner = ""
    # Why it cannot be written, and the remedy.
    refusal = ""
    # What is decoded as a whole, and what is encoded so if that is more. See `Grid.of`.
    chunks: Any = None
    shards: Any = None
    is_fortran = keeps_file_open = False

    def __init__(self, array: Any) -> None:
        self.array, self._library = array, _library_of(array)
        with self.lock():
            try:
                self.shape = _shape_of(array)
                self.describe()
                self.dtype = self.find_dtype()
            except DataError:
                raise
            except Exception as error:
                raise DataError(
                    f"This {type(array).__name__} cannot be read as an array ({error!r}). If it is "
                    "in a file, that must be open. Data in memory goes to `wb.register`."
                ) from error

    def describe(self) -> None:
        self.chunks = getattr(self.array, "chunks", None)
        if isinstance(self.array, np.ndarray):
            self.is_thread_safe, self.is_fortran = True, self.array.flags.fnc
            self.refusal = "is read-only. Use a writable array" * (not self.array.flags.writeable)
        elif not hasattr(self.array, "__setitem__"):
            self.refusal = "has no assignment to slices. Open it with 'r', and write to another"

    def why_read_only(self) -> str:
        return self.refusal

    def opener(self) -> Opener | None:
        """Return what opens it in another process, if it lies in `file`."""
        return None

    def find_dtype(self) -> np.dtype[Any]:
        dtype = getattr(self.array, "dtype", None)
        return dtype if isinstance(dtype, np.dtype) else self.sample().dtype

    def sample(self) -> Array:
        return Sliced.get(self, whole(tuple(min(length, 1) for length in self.shape)))

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.is_thread_safe else only_thread_in(self._library)

    def get(self, box: Box) -> Array:
        values: Array = np.asanyarray(self.array[_index(box)])
        return values

    def read(self, box: Box, target: Array) -> None:
        values = self.get(box)
        if values.shape != target.shape:
            raise ValueError(f"its slice has the shape {values.shape}, and not {target.shape}")
        if not np.ma.is_masked(values):
            np.copyto(target, values, "safe")
        elif target.dtype.kind in "fc":
            target[...] = np.ma.filled(values, np.nan)
        else:
            raise ValueError(
                f"it has masked elements, and {target.dtype} has no NaN. xarray gives such data as "
                "floats, and netCDF4 gives the fill values after `variable.set_auto_mask(False)`"
            )

    def write(self, box: Box, values: Array) -> None:
        self.array[_index(box)] = values.copy()  # It may keep them, and the buffer is reused.


class Npy(Sliced):
    is_thread_safe = True

    def describe(self) -> None:
        self.file, self.is_fortran = str(self.array.path), self.array.is_fortran

    def opener(self) -> Opener:
        return partial(contextlib.nullcontext, self.file)

    def read(self, box: Box, target: Array) -> None:
        self.array.read(box, target)

    def write(self, box: Box, values: Array) -> None:
        self.array.write(box, values)


class Zarr(Sliced):
    is_thread_safe = True

    def describe(self) -> None:
        array, store = self.array, self.array.store
        try:
            self.chunks, self.shards = array.chunks, getattr(array, "shards", None)
        except NotImplementedError:  # They differ in size.
            self.chunks, self.shards = array.read_chunk_sizes, array.write_chunk_sizes
        self._local = local_chunks(array)
        self.file = _absolute(getattr(store, "root", None) or getattr(store, "path", None))
        self.inner = array.path
        self.refusal = "is read-only. Open it in Zarr with mode='r+'" * array.read_only

    def opener(self) -> Opener | None:
        is_plain = type(self.array.store).__name__ == "LocalStore"
        return partial(_open_zarr, self.file, self.inner) if is_plain else None

    def read(self, box: Box, target: Array) -> None:
        if not self._local:
            super().read(box, target)
            return
        grid = Grid.of(self.shape, self.chunks)
        for place in itertools.product(*itertools.starmap(range, grid.cells(box))):
            chunk = tuple((i * n, (i + 1) * n) for i, n in zip(place, self.chunks, strict=True))
            room = target[slices(part := intersection(box, chunk), box)]
            if (values := self._local.get(place, room)) is not room:
                room[...] = self.get(part) if values is None else values[slices(part, chunk)]


class Hdf5(Sliced):
    keeps_file_open = True

    def describe(self) -> None:
        self._file = file = self.array.file
        self.chunks, self.inner = self.array.chunks, (self.array.name or "").lstrip("/")
        self.file = _absolute(file.filename)
        if file.mode == "r":
            self.refusal = "is read-only. Open its file with `h5py.File(path, 'r+')`"

    def opener(self) -> Opener | None:
        """A file that is open for writing may lack what has been written."""
        with self.lock():
            is_plain = self._file.mode == "r" and self._file.driver == "sec2"
        return partial(_open_within, "h5py", "File", self.file, self.inner) if is_plain else None

    def read(self, box: Box, target: Array) -> None:
        _check_open(self.array)
        if box and target.flags.c_contiguous and target.dtype.kind in "iuf":
            self.array.read_direct(target, _index(box))
        else:
            super().read(box, target)

    def write(self, box: Box, values: Array) -> None:
        _check_open(self.array)
        self.array[_index(box)] = values
        self._file.flush()


class NetCdf(Sliced):
    """Its values are what the library makes of them: scaled, and with NaN where they are masked."""

    keeps_file_open = True

    def describe(self) -> None:
        variable, group = self.array, self.array.group()
        self.chunks = chunks if isinstance(chunks := variable.chunking(), list) else None
        self.file = _absolute(group.filepath())
        self.inner = f"{group.path}/{variable.name}".lstrip("/")
        self._has_gaps = bool(_DECLARES_GAPS.intersection(variable.ncattrs()))
        while group.parent is not None:
            group = group.parent
        self._root = group
        datasets.keep(group, self)

    def opener(self) -> Opener | None:
        settings = {"set_auto_mask": self.array.mask, "set_auto_scale": self.array.scale}
        opener = partial(_open_within, "netCDF4", "Dataset", self.file, self.inner, **settings)
        return opener if self.why_read_only() else None

    def find_dtype(self) -> np.dtype[Any]:
        # `dtype` is that of the packed values, and a scalar that is masked has none of its own.
        values = self.sample()
        return np.dtype(self.array.dtype if values is np.ma.masked else values.dtype)

    def get(self, box: Box) -> Array:
        _check_open(self._root.isopen())  # Its number may be another file's by now.
        values = super().get(box)
        # The library also masks an integer that merely equals its default fill value, such as 255.
        return values if self._has_gaps or self.dtype.kind == "f" else np.ma.getdata(values)

    def write(self, box: Box, values: Array) -> None:
        _check_open(self._root.isopen())
        is_packed = np.dtype(self.array.dtype).kind != values.dtype.kind
        if values.dtype.kind == "f" and (is_packed or (self._has_gaps and self.array.mask)):
            gaps = np.isnan(values)
            if is_packed:
                self._check_range(values[~gaps])
            values = np.ma.MaskedArray(np.where(gaps, 0, values), gaps)
        super().write(box, values)
        self._root.sync()

    def _check_range(self, values: Array) -> None:
        """The library would let them wrap round."""
        variable, stored = self.array, np.dtype(self.array.dtype)
        is_unsigned = str(getattr(variable, "_Unsigned", "")).lower() == "true"
        limits = np.iinfo(f"u{stored.itemsize}" if is_unsigned else stored)
        scale, offset = getattr(variable, "scale_factor", 1), getattr(variable, "add_offset", 0)
        packed = np.rint((values - offset) / scale)
        if (beyond := values[(packed < limits.min) | (packed > limits.max)]).size:
            raise ValueError(
                f"{beyond[0]:g} is beyond what it can hold, packed into {stored}. Clip the values, "
                "or write them to a variable of floats"
            )

    def why_read_only(self) -> str:
        """The library does not say in which mode a file is open, but the system does."""
        files = psutil.Process().open_files()
        modes = {getattr(file, "mode", "") for file in files if file.path == self.file}
        return "is read-only. Open it with `netCDF4.Dataset(path, 'r+')`" * (modes == {"r"})


class Dask(Sliced):
    is_thread_safe = True
    refusal = "is computed, and has no file. Write to the Zarr array or HDF5 dataset itself"

    def describe(self) -> None:
        self.chunks = self.array.chunks

    def get(self, box: Box) -> Array:
        values: Array = np.asanyarray(self.array[_index(box)].compute())
        return values


class Xarray(Sliced):
    is_thread_safe = keeps_file_open = True

    def describe(self) -> None:
        given = self.array
        # Slicing a DataArray would slice its coordinates too.
        self.array = variable = getattr(given, "variable", given)
        self.file = _absolute(variable.encoding.get("source"))
        self.inner = str(getattr(given, "name", None) or "")
        if stored := variable.encoding.get("preferred_chunks"):
            self.chunks = [stored.get(axis, length) for axis, length in variable.sizes.items()]
        self.chunks = variable.chunks or self.chunks
        is_lazy = not isinstance(variable._data, np.ndarray)
        if is_lazy and "netCDF4" in sys.modules and Path(self.file).is_file():
            self.is_thread_safe, self._library = False, THROUGH_XARRAY
            datasets.keep(given, self)
        if self.file or is_lazy:
            self.refusal = (
                "is xarray's, which would change a copy in memory and not the file. Give the array "
                "itself, as in `netCDF4.Dataset(path, 'r+')['name']` or `zarr.open_array(path)`"
            )

    def opener(self) -> Opener | None:
        """One that has not been loaded is pickled as its path, and closes its file as it goes."""
        is_lazy = self.file and self.array.chunks is None and not self.array._in_memory
        return partial(contextlib.nullcontext, self.array) if is_lazy else None

    def get(self, box: Box) -> Array:
        return np.asarray(self.array[_index(box)].values)


def _open_zarr(folder: str, inner: str) -> contextlib.AbstractContextManager[Any]:
    zarr = importlib.import_module("zarr")
    return contextlib.nullcontext(zarr.open_array(folder, path=inner, mode="r"))


@contextlib.contextmanager
def _open_within(library: str, kind: str, path: str, inner: str, **settings: bool) -> Iterator[Any]:
    with only_thread_in(library):
        file = getattr(importlib.import_module(library), kind)(path, "r")
    try:
        with only_thread_in(library):
            array = file[inner]
            for method, value in settings.items():
                getattr(array, method)(value)
        yield array
    finally:
        with only_thread_in(library):
            file.close()


_BY_LIBRARY = {"zarr": Zarr, "h5py": Hdf5, "netCDF4": NetCdf, "dask": Dask, "xarray": Xarray}


def adapt(given: Any, *, writable: bool) -> Sliced:
    if isinstance(given, str | os.PathLike):
        return Npy(NpyFile(given, writable=writable))
    kind, library = type(given), _library_of(given)
    datasets.tidy()
    if not (hasattr(kind, "__getitem__") and (hasattr(kind, "shape") or hasattr(given, "shape"))):
        names = getattr(given, "data_vars", None) or getattr(given, "variables", given)
        is_group = isinstance(names, Mapping) or hasattr(names, "array_keys")
        raise TypeError(
            f"This {kind.__name__} holds several arrays. Give one, as in `wb.open(source[name])`, "
            f"with a name among {list(names)[:8]}."
            if is_group
            else "`wb.open` takes the path of a `.npy` file, or an array with a shape and slicing, "
            f"such as Zarr's or h5py's, not {kind.__name__}. Data in memory goes to `wb.register`."
        )
    if hasattr(kind, "tocsr") or library == "pandas":
        raise TypeError(f"This {kind.__name__} is in memory. Give its data to `wb.register`.")
    # Views such as h5py's `dataset.astype(...)` have no more than slicing.
    is_array = any(hasattr(kind, name) for name in ("chunks", "chunking"))
    return (_BY_LIBRARY.get(library, Sliced) if is_array else Sliced)(given)


def _library_of(array: object) -> str:
    names = [kind.__module__.partition(".")[0] for kind in type(array).__mro__]
    return next((name for name in names if name in _BY_LIBRARY), names[0])


def _shape_of(array: Any) -> tuple[int, ...]:
    if array.shape is None or not all(isinstance(n, int | np.integer) for n in array.shape):
        remedy = " Call its `compute_chunk_sizes()` first." * hasattr(array, "compute_chunk_sizes")
        raise DataError(f"This array has no known shape, but {array.shape}.{remedy}")
    return tuple(map(int, array.shape))


def _absolute(path: Any) -> str:
    return os.path.realpath(str(path)) if path and Path(str(path)).exists() else str(path or "")


def _index(box: Box) -> Any:
    return slices(box)[:-1] or ...


def _check_open(is_open: object) -> None:
    if not is_open:
        raise OSError("it has been closed. Call `wb.wait()` before closing it")

"""Which format a file has: by its content when it is read, and by its name when it is written."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from workbench.basics import showing
from workbench.errors import RunFileError
from workbench.runs.formats import chrome_trace, graphviz, spreadsheet, wbrun
from workbench.runs.formats.starpu import reader as tasks_rec_reader
from workbench.runs.formats.starpu import writer as tasks_rec_writer
from workbench.traces.trace import Trace

_WRITERS: dict[str, Callable[[Trace, Path], None]] = {
    ".wbrun": wbrun.write,
    ".rec": tasks_rec_writer.write,
    ".rec.gz": tasks_rec_writer.write,
    ".json": chrome_trace.write,
    ".dot": graphviz.write,
    ".gv": graphviz.write,
    ".csv": spreadsheet.write,
    ".html": lambda trace, path: showing.ui.write_page(trace, path),
}
_ZIP, _GZIP, _BYTE_ORDER_MARK = b"PK", b"\x1f\x8b", b"\xef\xbb\xbf"
_HEAD_BYTES = 4096
_GZIP_DAMAGE = (gzip.BadGzipFile, EOFError, zlib.error)
# A `.wbrun` file is compressed already, so gzip gains far less than this on a real one.
_GZIP_GAIN = 20
# How the exports that cannot be read back begin.
_EXPORTS = {
    "JSON": rb"[{\[]",
    "a Graphviz graph": rb"(strict\s+)?digraph\b",
    "a CSV table": rb"id,\w+,",
    "a web page": rb"(?i)<(!doctype html|html)",
}
_RECORDS = rb"(?m)^(JobId|SubmitOrder|Name|Control|%rec):"
_REMEDY = "Give a .wbrun file or StarPU's tasks.rec."


def read(path: Path) -> Trace:
    """Read a `.wbrun` file or a `tasks.rec`, whatever its name, or the `tasks.rec` in a folder."""
    path = find(path)
    if not path.is_file():  # A pipe can be read only once, and an archive cannot use one.
        return tasks_rec_reader.read(path)
    head, gzipped = _head(path)
    if head.startswith(_ZIP):
        return _read_gzipped_archive(path) if gzipped else wbrun.read(path)
    for what, beginning in _EXPORTS.items():
        if re.match(beginning, head.removeprefix(_BYTE_ORDER_MARK).lstrip()):
            raise RunFileError(
                f"{path} is {what}, which a run can be exported to but not read from. {_REMEDY}"
            )
    # Where the content says nothing, the name chooses whose complaint the user gets.
    is_ours = path.suffix == ".wbrun" and not gzipped and not re.search(_RECORDS, head)
    return wbrun.read(path) if is_ours else tasks_rec_reader.read(path)


def write(trace: Trace, path: Path) -> None:
    """Write the format that the name ends in. No reader sees half of the file."""
    save = writer(path)
    try:
        save(trace, path)
    except OSError as error:
        if error.errno is None:
            raise
        # It would name the draft, of which the user knows nothing.
        raise type(error)(error.errno, error.strerror, str(path)) from error


def writer(path: Path) -> Callable[[Trace, Path], None]:
    """Return what writes `path`, or raise if it cannot be written."""
    name = path.name.lower()
    save = next((save for end, save in _WRITERS.items() if name.endswith(end)), None)
    if save is None:
        raise ValueError(
            f"The name {path.name!r} does not say what to write. End it in .wbrun, .rec or "
            ".rec.gz (StarPU), .json (Perfetto), .dot or .gv (Graphviz), .csv or .html, as in "
            f"{(path.stem or 'run') + '.wbrun'!r}."
        )
    if path.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r}. Create it first.")
    return save


def find(path: Path) -> Path:
    """Return the file that `read` would read."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {str(path)!r}. {_REMEDY}")
    if not path.is_dir():
        return path
    for name in ("tasks.rec", "tasks.rec.gz"):
        if (path / name).is_file():
            return path / name
    raise RunFileError(f"{path} is a folder with no tasks.rec in it. {_REMEDY}")


def _head(path: Path) -> tuple[bytes, bool]:
    """Return how the content begins, and whether gzip compressed it."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head.startswith(_GZIP):
        return head, False
    try:
        with gzip.open(path) as unpacked:
            return unpacked.read(_HEAD_BYTES), True
    except _GZIP_DAMAGE:
        return b"", True  # The reader says what the damage is.


def _read_gzipped_archive(path: Path) -> Trace:
    room = _GZIP_GAIN * path.stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "run.wbrun")
        try:
            with gzip.open(path) as source, copy.open("wb") as target:
                while chunk := source.read(2**20):
                    if (room := room - target.write(chunk)) < 0:
                        raise RunFileError(
                            f"{path} unpacks to over {_GZIP_GAIN} times its size. If it is a "
                            ".wbrun file, unpack it with `gunzip` first."
                        )
            return wbrun.read(copy)
        except _GZIP_DAMAGE as error:
            raise RunFileError(
                f"{path} is cut short or damaged ({error}). Copy it again."
            ) from None
        except RunFileError as error:
            raise RunFileError(str(error).replace(str(copy), str(path))) from None

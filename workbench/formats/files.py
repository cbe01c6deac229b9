"""Which format a file has."""

from pathlib import Path

from workbench.formats import wbrun
from workbench.runs.trace import Trace


def read(path: Path) -> Trace:
    return wbrun.read(path)


def write(trace: Trace, path: Path) -> None:
    if path.suffix != ".wbrun":
        raise ValueError(f"A run is saved as a .wbrun file. Try {path.stem + '.wbrun'!r}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r}. Create it first.")
    wbrun.write(trace, path)

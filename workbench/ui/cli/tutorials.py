"""The tutorials that come with the package, and the user's own copy of them."""

from pathlib import Path

from workbench.basics.files import replacing
from workbench.basics.places import PACKAGE
from workbench.errors import WorkbenchError

_TOUR = "01-tour.ipynb"
_COPY = Path("workbench-tutorials")


def originals() -> Path:
    package = PACKAGE.resolve()
    # An editable install leaves them beside the package.
    inside, beside = package / "notebooks", package.parent / "notebooks"
    return beside if beside.is_dir() and not inside.is_dir() else inside


def tour() -> Path:
    """Return a tour in the current folder, first copying out whichever tutorials are not there."""
    for folder in (Path(), Path("notebooks")):
        if (folder / _TOUR).is_file():
            return folder / _TOUR
    try:
        _COPY.mkdir(exist_ok=True)
        for original in originals().glob("[!._]*.*"):
            if not (_COPY / original.name).exists():
                with replacing(_COPY / original.name) as copy:
                    copy.write(original.read_bytes())
    except OSError as error:
        raise WorkbenchError(
            f"The tutorials cannot be copied to {_COPY.absolute()} ({error.strerror}). "
            "Change to a folder that you can write to."
        ) from None
    return _COPY / _TOUR
